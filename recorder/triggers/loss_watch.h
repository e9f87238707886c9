#pragma once

#include <cmath>
#include <deque>

#include "recorder/encoding/call_stacks.h"
#include "recorder/triggers/loss_judge.h"

namespace torchrepro::recorder {

// Finds a job's losses among its ops, and reads them without waiting for the device. A value on a
// device is copied into the journal, and given to the LossJudge once the copy has completed.
// Running statistics and GradScaler's decisions are read in the same way. The Recording calls the
// watch under the recording's lock.
class LossWatch {
 public:
  LossWatch(const Windows& windows, const CallStacks& stacks, const StorageTable& storages,
            Operands& operands, Saver& saver, LossJudge& judge)
      : windows_(windows),
        stacks_(stacks),
        storages_(storages),
        operands_(operands),
        saver_(saver),
        judge_(judge) {}

  // Call these two functions around each op that is recorded and runs.
  void before_op(const HookedOp& op, Arguments arguments, const std::vector<Use>& uses,
                 OpenOp& open) {
    if (open.builds_graph) {
      state_.builds_graph = true;
      uses_float16_ |= !uses.empty() && uses[0].tensor->dtype() == c10::kHalf;
    }
    if ((state_.follows_losses || state_.only_metrics_follow) && !open.in_backward &&
        !open.in_optimizer) {
      follow_arguments(op, uses, open);
    }
    if (op.loss.role != ops::LossRole::kNone) inspect_arguments(op, arguments, uses, open);
  }
  void after_op(const HookedOp& op, const std::vector<Use>& results, const OpenOp& open) {
    if (!open.losses.empty()) {
      for (const Use& result : results) result.tracked->losses.add(open.losses);
    }
    if (op.loss.role != ops::LossRole::kNone ||
        (!results.empty() && results[0].tensor->dim() == 0)) {
      inspect_results(op, results, open);
    }
  }

  // Returns whether this element of a storage has been read as the loss of a backward pass.
  [[nodiscard]] bool has_read(const Tracked& tracked, int64_t offset) const;

  // Judges the losses whose copies have completed, just before an update. See LossJudge.
  bool before_update(bool has_bad_gradient);
  void note_bad_gradient(const OpenOp& open, bool reaches_weights);

  void note_batch() { state_.only_metrics_follow = false; }

  // Notes an optimizer's learning rate, which is NaN if it is not known.
  void note_learning_rate(double rate);
  void note_step(int64_t steps);

  // Call this after a window has been closed and before any window is freed. `completed` is the
  // latest completed window. Returns the oldest window that a later capture request may need.
  uint64_t end_window(uint64_t completed);

  // Gives the judge the readings whose copies have completed and that can no longer be replaced.
  void poll() { poll(0, /*is_final=*/false); }

  // Returns the first window with a reading that has not been judged, or UINT64_MAX.
  [[nodiscard]] uint64_t oldest_pending() const {
    return state_.pending.empty() ? UINT64_MAX : state_.pending.front().reading.window;
  }
  // Returns whether the copy of some reading has yet to complete.
  [[nodiscard]] bool awaits_device() const;
  // Judges the readings whose copies have completed, because the job is about to end.
  void finish();

  // Drops the pending readings after a device has died, since their copies will never complete.
  void forget_pending() { state_.pending.clear(); }

  // Forgets the earlier ops, for a recording that starts over at this step count.
  void restart(int64_t steps);

 private:
  // One element of a storage, at one moment.
  struct Scalar {
    uint64_t storage = 0;
    uint64_t writes = 0;
    int64_t offset = 0;

    bool operator==(const Scalar&) const = default;
  };

  // A value that was read on the host, or the place in the journal to which a device is copying it.
  struct ValueSource {
    double value = 0;
    std::span<const std::byte> bytes;
    c10::ScalarType dtype = c10::kFloat;
    double factor = 1;  // The loss is the value times this factor.
  };

  // The latest product of a scalar and a constant, which may be a loss and its loss scale.
  struct Scaled {
    Scalar product;
    double constant = 1;
    uint32_t frame = 0;
    std::optional<ValueSource> unscaled;  // Read only in float16, where the product can overflow.
  };

  // A reading that has not been judged yet.
  struct Pending {
    LossReading reading;
    ValueSource source;
    Scalar scalar;
    bool replaced = false;
    bool is_final = true;  // False while a backward pass or another op may yet replace the loss.
  };

  struct State {
    std::deque<Pending> pending;

    // The steps.
    int64_t steps = 0;
    double learning_rate = NAN;
    int64_t rate_is_of = -1;  // The step that has `learning_rate`.
    bool has_loss = false;    // A loss has been read since the last step.
    // The windows in which this step and the previous step had their first backward pass, or 0.
    uint64_t step_began = 0;
    uint64_t last_step_began = 0;

    // An op has made an autograd node since the window or the last backward pass began.
    bool builds_graph = false;
    // An evaluated loss may be non-finite, so the ops that use the loss are followed.
    bool follows_losses = false;
    // Since the last backward pass, no batch has come and the model has not run again.
    bool only_metrics_follow = false;
    std::optional<Scaled> scaled;

    // What earlier ops have shown about the job.
    std::vector<Scalar> trained;           // The latest losses at which backward passes began.
    std::optional<LossReading> gradients;  // The gradients that GradScaler checked last.
    std::optional<uint32_t> last_normalization;  // The frame of the window's latest normalization.
    std::vector<uint32_t> final_normalizations;  // The frames that have been the last in a window.
    // The operators that have made a trained loss, each with its source line. A maker that has also
    // made a metric, as the line of a shared helper does, is no evidence of a loss.
    std::vector<std::pair<uint32_t, uint64_t>> loss_makers;
    std::vector<std::pair<uint32_t, uint64_t>> metric_makers;
  };

  static Scalar scalar_of(const Use& use);
  void follow_arguments(const HookedOp& op, const std::vector<Use>& uses, OpenOp& open);
  void inspect_arguments(const HookedOp& op, Arguments arguments, const std::vector<Use>& uses,
                         OpenOp& open);
  void inspect_results(const HookedOp& op, const std::vector<Use>& results, const OpenOp& open);
  void begin_backward(const Use& loss, const OpenOp& open);
  void note_product(const Use& use, const Argument& other, OpenOp& open);
  bool settle_evaluated(LossRange losses, LossReading::Handling handling);
  bool is_evaluated_loss(const HookedOp& op, const OpenOp& open);
  Pending* find_evaluated(const Use& use);
  std::optional<ValueSource> start_reading(const Use& use, const OpenOp& open, bool needed);
  LossReading describe(LossReading::Kind kind, const OpenOp& open, uint32_t argument) const;
  Pending* read(LossReading reading, const Use& use, const OpenOp& open,
                std::optional<ValueSource> source = std::nullopt);
  void poll(uint64_t completed, bool is_final);

  const Windows& windows_;
  const CallStacks& stacks_;
  const StorageTable& storages_;
  Operands& operands_;
  Saver& saver_;
  LossJudge& judge_;
  State state_;
  bool uses_float16_ = false;
  // The frame in which a custom loss scaler multiplies the loss.
  std::optional<uint32_t> scaling_frame_;
};

}  // namespace torchrepro::recorder
