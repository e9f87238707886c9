#pragma once

#include <atomic>
#include <exception>

#include "recorder/recording.h"

// The process's one running recording, and the recorder's state for each thread. Any thread of the
// job may use this header.
namespace torchrepro::recorder {

// The recording that the dispatcher hook feeds, or null. A recording is never destroyed, because
// another thread may be inside an op.
extern std::atomic<Recording*> active_recording;

// True in a forked child of a recorded process, until the child's recording begins. Most such
// children run no op, so the recording begins only at the first op.
extern std::atomic<bool> awaits_first_op;
// Begins the forked child's recording, and returns whether a recording runs.
bool begin_in_forked_child() noexcept;

// Returns whether a recording runs. In a forked child, the first call begins the recording.
inline bool ensure_recording() {
  return active_recording.load(std::memory_order_relaxed) != nullptr ||
         (awaits_first_op.load(std::memory_order_relaxed) && begin_in_forked_child());
}

// Stops the recording after an error of the recorder, and warns once. The job goes on.
void stop_after_error(const std::exception& error) noexcept;

// Pauses the job while the collector examines a value that is not finite. Call it outside the
// recording's lock, between two ops.
void pause_now(Recording& recording);
inline void pause_if_due(Recording& recording) {
  if (recording.is_pause_due()) [[unlikely]]
    pause_now(recording);
}

struct ThreadState {
  bool inside_op = false;        // Calls that a kernel or the recorder makes are not the job's ops.
  bool inside_external = false;  // A custom op is running.
  bool inside_optimizer = false;
  bool optimizer_inside_backward = false;  // A hook of the backward pass has called the optimizer.
  int paused = 0;
  uint64_t last_node = 0;  // Autograd's sequence number at the thread's last op.
  uint64_t errors = 0;     // See errors_on_this_thread.
  uint32_t number = 0;     // current_thread(), once an op has needed it.
};

inline ThreadState& thread_state() {
  thread_local constinit ThreadState state;
  return state;
}

// Keeps the calling thread's ops out of the recording for the lifetime of the object.
class HookBypass {
 public:
  explicit HookBypass(ThreadState& thread = thread_state())
      : thread_(thread), before_(std::exchange(thread.inside_op, true)) {}
  HookBypass(const HookBypass&) = delete;
  HookBypass& operator=(const HookBypass&) = delete;
  ~HookBypass() { thread_.inside_op = before_; }

 private:
  ThreadState& thread_;
  bool before_;
};

// Calls `work` with the active recording, if there is one. Ops that `work` calls are not recorded,
// and an exception from `work` stops the recording.
template <typename Work>
void with_recording(const Work& work) noexcept {
  try {
    const HookBypass bypass;
    if (Recording* recording = active_recording) work(*recording);
  } catch (const std::exception& error) {
    stop_after_error(error);
  }
}

}  // namespace torchrepro::recorder
