#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace torchrepro::recorder {

// Returns the dispatcher hook for an op of pytorch/ops/frequent_ops.h, or nullopt for any other op.
// This hook takes the arguments as the op's C++ types, because boxing them would cost more than
// recording the op. dispatcher_hook.cpp calls the function once for each op that it hooks.
std::optional<c10::KernelFunction> make_unboxed_hook(const c10::OperatorHandle& op);

}  // namespace torchrepro::recorder
