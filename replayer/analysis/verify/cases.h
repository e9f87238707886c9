#pragma once

#include <ATen/core/stack.h>

#include "replayer/analysis/verify/findings.h"
#include "replayer/engine/memory.h"

// Builds and runs cases, for `verify` and the minimizer. A case is a small capture in which every
// input has a complete snapshot in the input's own dtype. Every function except in_float_dtype may
// run kernels, and so belongs in a child process.
namespace torchrepro::analysis {

struct Output {
  OutputId id;
  at::Tensor values;  // A contiguous copy on the host.
};

// Returns a Blob that reads from a contiguous host tensor, and keeps the tensor alive.
Blob blob_of(const at::Tensor& contiguous);

// Builds the case for one op from the inputs that are in memory just before the op runs. Each
// tensor of the case is contiguous and has a separate storage, so a comparison with the case also
// tests the kernel's handling of strides.
Capture case_of(const Capture& capture, const Op& op, replayer::Memory& memory);

// Returns copies of the tensors that the op has just written. `index` becomes the `op` of each
// OutputId.
std::vector<Output> outputs_of(const Capture& capture, const Op& op, size_t index,
                               const torch::jit::Stack& results, replayer::Memory& memory);

// Runs a case on the CPU, and returns the outputs of all its ops. Returns nullopt if any op does
// not run.
std::optional<std::vector<Output>> run_case(const Capture& ops);

// Returns the case with every floating-point dtype changed to `real`, which is float64 or float32,
// and every complex dtype changed to match. The bytes of the snapshots are not converted.
Capture in_float_dtype(Capture ops, DType real);

}  // namespace torchrepro::analysis
