#pragma once

#include <ATen/core/Tensor.h>

#include <span>

namespace torchrepro::recorder {

// Checks a step just before an optimizer's update, while the weights are still sound: waits for the
// devices, and looks at the losses and at a sample of these gradients. If a value is not finite,
// the job pauses while the collector explains the value. `reaches_weights` says that the optimizer
// is known to apply a bad gradient. The caller must not hold the GIL.
void check_before_update(std::span<const at::Tensor> gradients, bool reaches_weights);

}  // namespace torchrepro::recorder
