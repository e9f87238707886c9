#pragma once

#include <ATen/core/Tensor.h>

namespace torchrepro::recorder {

// Notes that a backward pass is about to begin at this tensor, so that its value is watched as a
// loss. The ops alone do not show the loss if the job passes its own first gradient, or if the loss
// is wrapped in a tensor subclass. The Python extension calls this on the job's thread.
void note_backward_start(const at::Tensor& loss);

}  // namespace torchrepro::recorder
