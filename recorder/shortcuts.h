#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace torchrepro::recorder {

// The tap is a boxed kernel, and boxing is most of what it costs. Most calls are not recorded at
// all: kernels make them to allocate, view and copy. For those few ops, this puts an unboxed
// kernel in front that goes to the tap only when it must. Other ops get the tap back as it is.
c10::KernelFunction with_shortcut(const c10::OperatorHandle& op, c10::KernelFunction tap);

}  // namespace torchrepro::recorder
