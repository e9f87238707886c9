#pragma once

#include <atomic>
#include <exception>

#include "recorder/recording.h"

// The process's one running recording, and the recorder's state for each thread. Any thread of the
// job may use these.
namespace torchrepro::recorder {

// The recording that the tap feeds, or null. A recording is never destroyed, since another thread
// may be inside an op.
extern std::atomic<Recording*> active_recording;

// Set in a forked child of a recorded process. Most such children run no op, so a child's own
// recording begins only when `begin_in_forked_child` is called. That returns whether it has begun.
extern std::atomic<bool> awaits_first_op;
bool begin_in_forked_child() noexcept;

// Whether a recording runs. In a forked child, the first call begins one.
inline bool ensure_recording() {
  return active_recording.load(std::memory_order_relaxed) != nullptr ||
         (awaits_first_op.load(std::memory_order_relaxed) && begin_in_forked_child());
}

// Warns once, and stops recording for good.
void stop_after_error(const std::exception& error) noexcept;

struct ThreadState {
  bool inside_op = false;  // Calls that a kernel or the recorder makes are not the job's ops.
  bool inside_external = false;
  bool inside_optimizer = false;
  bool optimizer_inside_backward = false;  // A hook of the backward pass has called it.
  int paused = 0;
  uint64_t last_node = 0;
  uint64_t errors = 0;
  uint32_t number = 0;  // current_thread(), once an op has needed it.
};

inline ThreadState& thread_state() {
  thread_local constinit ThreadState state;
  return state;
}

// Marks this thread's calls as the recorder's own, until it is destroyed.
class HookBypass {
 public:
  HookBypass() : before_(std::exchange(thread_state().inside_op, true)) {}
  HookBypass(const HookBypass&) = delete;
  HookBypass& operator=(const HookBypass&) = delete;
  ~HookBypass() { thread_state().inside_op = before_; }

 private:
  bool before_;
};

// Does the recorder's own work on the recording, if one runs.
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
