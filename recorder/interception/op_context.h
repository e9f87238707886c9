#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "recorder/interception/dispatcher_hook.h"

// Collects what the recording needs of an op's thread: its phase, autograd node and random state.
// Call it on that thread, once for each op and before the op runs, since it updates `thread`.
namespace torchrepro::recorder {

// Whether this thread is running a node of a backward pass.
bool is_inside_backward();

// Reads the thread's autograd state.
OpContext context_of(ThreadState& thread);

// The same and, for a random op, its generator.
OpContext context_of(const HookedOp& op, Arguments arguments, ThreadState& thread);

}  // namespace torchrepro::recorder
