#pragma once

#include <atomic>

#include "recorder/active_recording.h"

// The dispatcher hook: a kernel in front of each backend op, which reports the op to the active
// recording. The hook runs on whichever thread calls the op, and only forwards the call while
// nothing is recorded. `recorder::start` installs it.
namespace torchrepro::recorder {

constexpr c10::DispatchKeySet kBelowHook(c10::DispatchKeySet::FULL_AFTER,
                                         c10::DispatchKey::BackendSelect);

// True if ops have been defined since `install_dispatcher_hook` was last called.
extern std::atomic<bool> has_new_ops;

// Returns whether the thread's present call of this op belongs in the trace.
inline bool is_wanted(const HookedOp& op, const ThreadState& thread) {
  return thread.paused == 0 && (!thread.inside_external || op.has_checks);
}

// Returns whether the op is composite. Such an op has no hook, and is seen as the ops that it
// calls.
bool is_composite(const c10::OperatorHandle& op);

// Describes an op that is recorded although it has no hook. The result is never destroyed.
const HookedOp& describe_unhooked(const c10::OperatorHandle& op);

// Hooks every backend op that has no hook yet. This cannot be undone, because deregistering a
// kernel crashes while other threads run ops.
void install_dispatcher_hook();

}  // namespace torchrepro::recorder
