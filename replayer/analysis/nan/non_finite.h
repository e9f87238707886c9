#pragma once

#include "replayer/analysis/outcome.h"
#include "replayer/engine/memory.h"

// Finds and describes NaNs and infs in tensors, for the observers of a replay. A NaN counts as
// worse than an inf. The functions that take tensors run kernels, so call them only in a child
// process.
namespace torchrepro::analysis {

// Replaces a NaN or an inf in a trial. It lies in the domain of every elementary function except
// acosh.
constexpr double kFiniteReplacement = 0.5;

// Returns true if the dtype can represent a NaN or an inf.
bool can_be_non_finite(DType dtype);

// Returns the tensor on the host, in a real dtype that isnan and isinf accept.
at::Tensor comparable(const at::Tensor& tensor);

// Returns a mask of the NaNs if `value` is a NaN, and otherwise a mask of the infs.
at::Tensor elements_like(const at::Tensor& tensor, double value);

// Returns a NaN if the tensor holds one, or else an inf if it holds one, or else a finite value.
// The tensor stays on its device.
double worst_value(const at::Tensor& tensor);

// Returns the first NaN, or else the first inf, with its position and the number of elements of the
// same kind.
std::optional<NonFinite> worst_element(const at::Tensor& tensor);

// Host copies of the floating-point tensors that an op reads, as far as the replay knows their
// values.
using Inputs = std::vector<std::pair<View, at::Tensor>>;
Inputs copy_inputs(const Capture& capture, const Op& op, replayer::Memory& memory);

// Returns each input's name and the element that an elementwise op used for the output element at
// `position`. The result is empty for other ops. For a foreach op, `item` selects the tensor in
// each list.
std::vector<std::pair<std::string, double>> operands_at(const Capture& capture, const Op& op,
                                                        const Inputs& inputs, const Shape& position,
                                                        size_t item);

// Returns, for example, "the loss holds nan".
std::string nan_check_message(const Capture& capture, const Op& nan_check, double value);

// Returns, for example, "log makes -inf" or "convolution is given nan".
std::string first_nan_message(const Capture& capture, const Op& op, const NonFinite& found);

}  // namespace torchrepro::analysis
