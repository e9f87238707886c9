#pragma once

#include <atomic>

#include "recorder/active_recording.h"

// The tap: a kernel in front of each backend op, which reports the op to the active recording. It
// runs on whichever thread calls the op, and only forwards the call while nothing is recorded.
// `recorder::start` installs it.
namespace torchrepro::recorder {

constexpr c10::DispatchKeySet kBelowHook(c10::DispatchKeySet::FULL_AFTER,
                                         c10::DispatchKey::BackendSelect);

// Whether ops have been defined since `install_dispatcher_hook` was last called.
extern std::atomic<bool> has_new_ops;

// Whether the thread's calls of this op are to be recorded now.
inline bool is_wanted(const HookedOp& op, const ThreadState& thread) {
  return thread.paused == 0 && (!thread.inside_external || op.has_checks);
}

// Whether the op is seen only as the ops that it calls, and so has no tap.
bool is_composite(const c10::OperatorHandle& op);

// For an op that is recorded although it has no tap. The result is never destroyed.
const HookedOp& describe_unhooked(const c10::OperatorHandle& op);

// Puts a kernel in front of every backend op that has none yet. It cannot be undone:
// deregistering crashes while other threads run ops.
void install_dispatcher_hook();

}  // namespace torchrepro::recorder
