#include "recorder/interception/hooked_call.h"

#include <algorithm>

#include "pytorch/device/device.h"
#include "recorder/interception/op_context.h"

namespace torchrepro::recorder {
namespace {

template <typename Work>
void guarded(const Work& work) noexcept {
  try {
    work();
  } catch (const std::exception& error) {
    stop_after_error(error);
  }
}

}  // namespace

[[gnu::hot]] bool is_on_meta_device(const HookedOp& op, c10::DispatchKeySet keys,
                                    Arguments arguments) {
  return keys.has_backend(c10::BackendComponent::MetaBit) ||
         (op.takes_device && std::ranges::any_of(arguments, [](const Argument& argument) {
            const auto* device = std::get_if<c10::Device>(&argument);
            return device != nullptr && device->is_meta();
          }));
}

[[gnu::hot]] HookedCall::HookedCall(const HookedOp& op, ThreadState& thread,
                                    c10::DispatchKeySet keys, Arguments arguments) noexcept
    : op_(op),
      thread_(thread),
      recording_(is_on_meta_device(op, keys, arguments) ? nullptr : active_recording.load()),
      was_inside_external_(thread.inside_external) {
  if (recording_ == nullptr) return;
  thread.inside_op = true;
  guarded([&] {
    if (has_new_ops.load(std::memory_order_relaxed)) [[unlikely]]
      install_dispatcher_hook();
    if (!is_wanted(op, thread)) return recording_->skip_op(op, arguments);
    recording_->begin_op(op, arguments, context_of(op, arguments, thread), open_);
  });
  if (open_.serial == 0) return;
  // The ops inside a custom op are not recorded, but their writes and checked operands count.
  thread.inside_external = op.effect == Effect::kExternal;
  thread.inside_op = !thread.inside_external;
}

[[gnu::hot]] void HookedCall::end(Arguments results) noexcept {
  if (open_.serial == 0) return;
  thread_.inside_op = true;
  guarded([&] {
    recording_->end_op(op_, open_, results);
    pause_if_due(*recording_);
  });
}

void HookedCall::fail(Arguments arguments, const std::exception& error) noexcept {
  if (recording_ == nullptr) return;
  thread_.inside_op = true;
  guarded([&] {
    const std::string message = device::message_of(error);
    // The error of an op that is not recorded may still be the first sign of a dead device.
    if (open_.serial == 0) return recording_->check_devices_after(message);
    ++thread_.errors;
    recording_->raise_op(op_, open_, arguments, message);
  });
}

[[gnu::hot]] void report_view(const HookedOp& op, ThreadState& thread, c10::DispatchKeySet keys,
                              Arguments arguments, const at::Tensor& result) noexcept {
  Recording* recording = active_recording;
  if (recording == nullptr || keys.has_backend(c10::BackendComponent::MetaBit)) return;
  guarded([&] {
    const HookBypass bypass(thread);
    const OpContext context = context_of(thread);
    // A scalar may be a loss, which only the full path can follow.
    if (result.dim() > 0) [[likely]] {
      // Only `scan` follows views, and it follows no gradient.
      if (context.phase == Phase::kBackward && !op.precedes_numpy && result.is_floating_point())
        return;
      if (recording->record_view(op, arguments, result, context)) return;
    }
    OpenOp open;
    recording->begin_op(op, arguments, context, open);
    if (open.serial != 0) recording->end_op(op, open, {&result});
    pause_if_due(*recording);
  });
}

void report_failed_view(const HookedOp& op, ThreadState& thread, c10::DispatchKeySet keys,
                        Arguments arguments, const std::exception& error) noexcept {
  HookedCall(op, thread, keys, arguments).fail(arguments, error);
}

}  // namespace torchrepro::recorder
