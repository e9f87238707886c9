#include "recorder/interception/backward_start.h"

#include "pytorch/ops/losses.h"
#include "recorder/interception/op_context.h"

namespace torchrepro::recorder {
namespace {

// Returns a view op that is entered in the trace but never run. The capture of a NaN must end at an
// op that has the loss as an argument.
const HookedOp& view_of_loss() {
  static const HookedOp* const op = [] {
    auto* described = new HookedOp(describe_unhooked(
        c10::Dispatcher::singleton().findSchemaOrThrow(ops::kViewOfLoss, /*overload_name=*/"")));
    described->loss = {ops::LossRole::kStartsBackward, 0};
    return described;
  }();
  return *op;
}

}  // namespace

void note_backward_start(const at::Tensor& loss) {
  ThreadState& thread = thread_state();
  if (thread.paused > 0 || thread.inside_op || thread.inside_external || is_inside_backward() ||
      !is_strided(*loss.unsafeGetTensorImpl()) || loss.is_meta() || loss.numel() != 1) {
    return;
  }
  with_recording([&](Recording& recording) {
    if (recording.has_read_loss(loss)) return;
    OpenOp open;
    recording.begin_op(view_of_loss(), {&loss}, context_of(thread), open);
    if (open.serial != 0) recording.end_op(view_of_loss(), open, {&loss});
    pause_if_due(recording);
  });
}

}  // namespace torchrepro::recorder
