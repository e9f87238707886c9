#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace torchrepro::recorder {

// The tap for one of the ops of pytorch/ops/frequent_ops.h, or nothing for any other. It takes the
// arguments as the op's C++ types, since boxing them would cost more than recording the op.
// dispatcher_hook.cpp calls this once for each op, before it registers a kernel for it.
std::optional<c10::KernelFunction> make_unboxed_hook(const c10::OperatorHandle& op);

}  // namespace torchrepro::recorder
