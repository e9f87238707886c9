#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

// The native part of the NaN guard (`--nan`): looks for non-finite values, and enters the NaN check
// that stops the job in the trace. The Python extension calls these functions on the job's threads.
namespace torchrepro::recorder {

// Returns the index of the first tensor that holds a NaN or an inf. It waits once for each device,
// and its ops are not recorded. A device error belongs to the job, so it is thrown.
std::optional<size_t> first_non_finite(const std::vector<at::Tensor>& tensors);

// Returns whether work on any of the tensors would go into a CUDA graph, and so yield no values.
bool is_capturing_cuda_graph(const std::vector<at::Tensor>& tensors);

// Notes that a step's loss and gradients were found finite, so that earlier steps can be freed.
void note_finite_step();

// Records that this tensor is not finite, and that the NaN guard is about to stop the job.
void note_nan_guard_stop(const at::Tensor& tensor, const std::string& name);

}  // namespace torchrepro::recorder
