#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace torchrepro::recorder {

// The tap is a boxed kernel, and boxing is most of its cost. Most calls are not recorded, since
// kernels make them to allocate, view and copy. For the ops of ops/frequent_ops.h, this returns an
// unboxed kernel that calls `tap` only when needed; for others, `tap` itself. tap.cpp calls it when
// it registers an op.
c10::KernelFunction with_unboxed_path(const c10::OperatorHandle& op, c10::KernelFunction tap);

}  // namespace torchrepro::recorder
