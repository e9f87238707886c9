#include "recorder/interception/gradient_check.h"

#include "pytorch/device/device.h"
#include "pytorch/ops/losses.h"
#include "recorder/interception/op_context.h"

namespace torchrepro::recorder {
namespace {

constexpr std::chrono::seconds kMostTimeToFinishStep(10);

// The capture of a NaN must end at an op that has the bad tensor as an argument. So a view op is
// entered in the trace, but never run.
void record_bad_gradient(Recording& recording, const at::Tensor& gradient, bool reaches_weights) {
  static const HookedOp& marker = *new HookedOp(describe_unhooked(
      c10::Dispatcher::singleton().findSchemaOrThrow(ops::kViewOfLoss, /*overload_name=*/"")));
  OpContext context = context_of(thread_state());
  context.phase = Phase::kBackward;
  context.node = 0;
  OpenOp open;
  recording.begin_op(marker, {&gradient}, context, open);
  if (open.serial == 0) return;
  recording.end_op(marker, open, {&gradient});
  recording.note_bad_gradient(open, reaches_weights);
}

}  // namespace

void check_before_update(std::span<const at::Tensor> gradients, bool reaches_weights) {
  // An optimizer that runs in the hooks of a backward pass would wait once for each weight.
  if (thread_state().paused > 0 || thread_state().inside_op || is_inside_backward()) return;
  with_recording([&](Recording& recording) {
    if (const auto probe = recording.start_check(gradients)) {
      std::vector<device::Health> health;
      for (const auto stream : probe->streams())
        health.push_back(device::check_health(stream, kMostTimeToFinishStep));
      if (const auto bad = recording.finish_check(*probe, health))
        record_bad_gradient(recording, gradients[*bad], reaches_weights);
    }
    pause_if_due(recording);
  });
}

}  // namespace torchrepro::recorder
