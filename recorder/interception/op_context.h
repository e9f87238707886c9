#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "recorder/interception/dispatcher_hook.h"

// Collects what the recording needs to know about an op's thread: the phase, the autograd node and
// the random state. `context_of` updates `thread`, so call it once for each op, on the op's thread,
// before the op runs.
namespace torchrepro::recorder {

// Returns whether this thread is running a node of a backward pass.
bool is_inside_backward();

// Reads the thread's autograd state.
OpContext context_of(ThreadState& thread);

// Reads the thread's autograd state and, for a random op, the state of the op's generator.
OpContext context_of(const HookedOp& op, Arguments arguments, ThreadState& thread);

// Returns a nonzero key for an autograd node. Each thread numbers its nodes from 0.
inline uint64_t node_key(uint64_t thread, uint64_t sequence) { return thread << 48U ^ sequence; }

}  // namespace torchrepro::recorder
