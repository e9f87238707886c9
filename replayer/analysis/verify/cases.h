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
  at::Tensor values;
};

// A case of one op, whose inputs are tensors instead of snapshots.
struct LiveCase {
  Capture ops;
  // Holds the input for each storage, on any device and with any strides. The tensor is undefined
  // if the op reads nothing from the storage.
  std::vector<at::Tensor> inputs;
};

// Returns a contiguous copy on the host.
at::Tensor on_host(const at::Tensor& tensor);

// Returns a Blob that reads from a contiguous host tensor, and keeps the tensor alive.
Blob blob_of(const at::Tensor& contiguous);

// Builds the case for one op. `input_of` returns the values of a view that the op reads. Each
// tensor of the case is contiguous and has a separate storage, so a comparison with the case also
// tests the kernel's handling of strides.
LiveCase case_of(const Capture& capture, const Op& op,
                 const std::function<at::Tensor(const View&)>& input_of);

// Returns the case with a snapshot of each input.
Capture with_snapshots(const LiveCase& live);

// Returns the tensors that the op has just written, without copying them. `index` becomes the `op`
// of each OutputId.
std::vector<Output> outputs_of(const Capture& capture, const Op& op, size_t index,
                               const torch::jit::Stack& results, replayer::Memory& memory);

// Runs a case on the CPU, and returns the outputs of all its ops. Returns nullopt if any
// op does not run.
std::optional<std::vector<Output>> run_case(const Capture& ops);

// Converts the inputs to the case's dtypes, and runs the op. `device` replaces the case's
// accelerator. Returns nullopt if the op does not run.
std::optional<std::vector<Output>> run_live_case(const LiveCase& live, c10::Device device);

// Returns the case with every floating-point dtype changed to `real`, which is float64 or float32,
// and every complex dtype changed to match. The bytes of the snapshots are not converted.
Capture in_float_dtype(Capture ops, DType real);

}  // namespace torchrepro::analysis
