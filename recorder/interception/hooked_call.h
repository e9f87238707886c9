#pragma once

#include "recorder/interception/dispatcher_hook.h"

namespace torchrepro::recorder {

// Most calls need no HookedCall, because they come from inside another op's kernel.
inline bool needs_hooked_call(const HookedOp& op, const ThreadState& thread) {
  return !thread.inside_op && (op.has_writes || is_wanted(op, thread)) && ensure_recording();
}

// Reports one call of an op to the active recording. The dispatcher hook creates the object on the
// op's thread just before it runs the op, and then calls `end` or `fail`. No member throws: an
// error of the recorder stops the recording.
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

  // Reports the op's error. The arguments are empty if a boxed kernel has taken them off its stack.
  void fail(Arguments arguments, const std::exception& error) noexcept;

 private:
  const HookedOp& op_;
  ThreadState& thread_;
  Recording* recording_;  // Null if no recording runs, or if the op is on the meta device.
  bool was_inside_external_;
  OpenOp open_;
};

// A view op runs no kernel and changes no bytes, so the hook runs the op first and reports it
// afterwards, with one of these two functions. Neither function throws.
void report_view(const HookedOp& op, ThreadState& thread, c10::DispatchKeySet keys,
                 Arguments arguments, const at::Tensor& result) noexcept;
void report_failed_view(const HookedOp& op, ThreadState& thread, c10::DispatchKeySet keys,
                        Arguments arguments, const std::exception& error) noexcept;

// Returns whether the op runs on tensors that have no memory, as in torch.compile's shape
// inference.
bool is_on_meta_device(const HookedOp& op, c10::DispatchKeySet keys, Arguments arguments);

}  // namespace torchrepro::recorder
