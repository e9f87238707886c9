#pragma once

#include "recorder/interception/dispatcher_hook.h"

namespace torchrepro::recorder {

// Whether a call of this op needs a HookedCall. Most do not, since kernels make them.
inline bool is_noted(const HookedOp& op, const ThreadState& thread) {
  return !thread.inside_op && (op.has_writes || is_wanted(op, thread)) && ensure_recording();
}

// Reports one call of an op to the active recording. The tap makes it just before it runs the op,
// and then calls `end` or `fail`. Nothing here throws: an error of our own stops the recording.
class HookedCall {
 public:
  HookedCall(const HookedOp& op, ThreadState& thread, c10::DispatchKeySet keys,
             Arguments arguments) noexcept;
  HookedCall(const HookedCall&) = delete;
  HookedCall& operator=(const HookedCall&) = delete;
  ~HookedCall() {
    thread_.inside_op = false;
    thread_.inside_external = was_inside_external_;
  }

  void end(Arguments results) noexcept;

  // The arguments are empty if a boxed kernel has taken them off its stack.
  void fail(Arguments arguments, const std::exception& error) noexcept;

 private:
  const HookedOp& op_;
  ThreadState& thread_;
  Recording* recording_;  // Null if the op is of no concern to it.
  bool was_inside_external_;
  OpenOp open_;
};

// Shape inference, as torch.compile does it, runs ops on tensors that have no memory.
bool is_on_meta_device(const HookedOp& op, c10::DispatchKeySet keys, Arguments arguments);

}  // namespace torchrepro::recorder
