#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

// For `--nan`: looks for values that are not finite, and enters the alarm in the trace. The Python
// extension calls these on the job's threads.
namespace torchrepro::recorder {

// The first of the tensors that holds a NaN or an inf. It waits once for each device, and is not
// recorded. A device's error is the job's, and is thrown.
std::optional<size_t> first_non_finite(const std::vector<at::Tensor>& tensors);

// Whether work on any of the tensors would now go into a CUDA graph, and so has no values to read.
bool in_graph_capture(const std::vector<at::Tensor>& tensors);

// Says that a check has found a step's loss and gradients finite, so that earlier steps are freed.
void note_finite_step();

// Records that this tensor is not finite, and that the job is about to be stopped because of it.
void note_nan_guard_stop(const at::Tensor& tensor, const std::string& name);

}  // namespace torchrepro::recorder
