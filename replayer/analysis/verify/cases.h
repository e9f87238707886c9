#pragma once

#include <ATen/core/stack.h>

#include "replayer/analysis/verify/findings.h"
#include "replayer/engine/memory.h"

// A case is a capture whose ops have all their inputs in snapshots of their own dtypes, as the
// minimizer cuts them out. All but `in_float_dtype` run kernels, and so belong in a child process.
namespace torchrepro::analysis {

struct Output {
  OutputId id;
  at::Tensor values;  // On the host.
};

// The bytes of a tensor on the host, which it keeps alive.
Blob blob_of(const at::Tensor& contiguous);

// The case of one op, from what it is about to read. Each of its tensors is contiguous and has a
// storage of its own, so that a kernel's handling of strides is tested too.
Capture case_of(const Capture& capture, const Op& op, replayer::Memory& memory);

// Copies of what the op has just written, which are given `index` as their op.
std::vector<Output> outputs_of(const Capture& capture, const Op& op, size_t index,
                               const torch::jit::Stack& results, replayer::Memory& memory);

// Runs a case on the CPU, and gives the outputs of all its ops. Nothing if one does not run.
std::optional<std::vector<Output>> run_case(const Capture& ops);

// The same ops on float64 or float32, and on the complex dtype that goes with it. The bytes of
// their snapshots are left as they were.
Capture in_float_dtype(Capture ops, DType real);

}  // namespace torchrepro::analysis
