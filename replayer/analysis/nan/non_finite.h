#pragma once

#include <ATen/core/stack.h>

#include "replayer/analysis/outcome.h"
#include "replayer/engine/memory.h"

// Finds NaNs and infs in tensors. A NaN is worse than an inf. These run kernels, so only observers
// in a child process call them.
namespace torchrepro::analysis {

// Whether the dtype has a NaN or an inf.
bool can_be_non_finite(DType dtype);

// On the host, as real numbers that isnan and isinf accept.
at::Tensor comparable(const at::Tensor& tensor);

// The elements that are of the same kind as the value: NaN, or inf.
at::Tensor elements_like(const at::Tensor& tensor, double value);

// The first NaN, or else the first inf, with its position and the count of its kind.
std::optional<NonFinite> worst_element(const at::Tensor& tensor);

// Copies, on the host, of the floating-point tensors that an op reads and the replay knows.
using Inputs = std::vector<std::pair<View, at::Tensor>>;
Inputs copy_inputs(const Capture& capture, const Op& op, replayer::Memory& memory);

// For an elementwise op, the element of each input that gives the output's element at `position`.
// In a foreach op, `item` says which tensor of each list.
std::vector<std::pair<std::string, double>> operands_at(const Capture& capture, const Op& op,
                                                        const Inputs& inputs, const Shape& position,
                                                        size_t item);

// "the loss holds nan"
std::string nan_check_message(const Capture& capture, const Op& alarm, double value);

// "log makes -inf", "convolution is given nan"
std::string first_nan_message(const Capture& capture, const Op& op, const NonFinite& found);

// Applies an op's Watch, once the op has run on these inputs.
std::optional<Failed> check_watch(const Capture& capture, size_t index, const Inputs& inputs,
                                  const torch::jit::Stack& results, replayer::Memory& memory);

}  // namespace torchrepro::analysis
