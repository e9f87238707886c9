#pragma once

#include <cmath>
#include <deque>

#include "recorder/encoding/call_stacks.h"
#include "recorder/triggers/loss_judge.h"

namespace torchrepro::recorder {

// Finds a job's losses among its ops, and reads them without waiting: a value on a device is copied
// into the journal, and given to the LossJudge once it has landed. It does the same for running
// statistics and for GradScaler's decisions. The Recording calls it under its lock.
class LossWatch {
 public:
  LossWatch(const Windows& windows, const CallStacks& stacks, const StorageTable& storages,
            Operands& operands, Saver& saver, LossJudge judge)
      : windows_(windows),
        stacks_(stacks),
        storages_(storages),
        operands_(operands),
        saver_(saver),
        judge_(std::move(judge)) {}

  [[nodiscard]] LossJudge& judge() { return judge_; }

  // Around each op that is recorded and runs.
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
    if (op.loss.role != ops::LossRole::kNone) look_at_arguments(op, arguments, uses, open);
  }
  void after_op(const HookedOp& op, const std::vector<Use>& results, const OpenOp& open) {
    if (!open.losses.empty()) {
      for (const Use& result : results) result.tracked->losses.add(open.losses);
    }
    if (op.loss.role != ops::LossRole::kNone ||
        (!results.empty() && results[0].tensor->dim() == 0)) {
      look_at_results(op, results, open);
    }
  }

  // Whether this element of a storage has been read as the loss of a backward pass.
  [[nodiscard]] bool has_read(const Tracked& tracked, int64_t offset) const;

  void note_batch() { state_.only_metrics_follow = false; }

  // NaN if it is not known.
  void note_learning_rate(double rate);
  void note_step(int64_t steps);

  // Call when a window has been closed, and before any is freed. The device has passed those up to
  // `passed`. Returns the oldest window that a later alarm may need.
  uint64_t end_window(uint64_t passed);

  // Gives the judge all that has landed and can no longer be replaced.
  void poll() { poll(0, /*is_final=*/false); }

  // The first window with a probe that the judge has not been given.
  [[nodiscard]] uint64_t oldest_pending() const {
    return state_.pending.empty() ? UINT64_MAX : state_.pending.front().probe.window;
  }
  [[nodiscard]] bool awaits_device() const;
  void finish();

  // For a device that has died: its copies will not land.
  void forget_pending() { state_.pending.clear(); }

  // For a recording that begins anew.
  void restart(int64_t steps);

 private:
  // One element of a storage, at one moment.
  struct Scalar {
    uint64_t storage = 0;
    uint64_t writes = 0;
    int64_t offset = 0;

    bool operator==(const Scalar&) const = default;
  };

  // A value from the host, or the place in the journal to which a device is copying it.
  struct Reading {
    double value = 0;
    std::span<const std::byte> bytes;
    c10::ScalarType dtype = c10::kFloat;
    double factor = 1;  // The loss is the value times this.
  };

  // The latest product of a scalar and a constant, which may be a loss and its scale.
  struct Scaled {
    Scalar product;
    double constant = 1;
    uint32_t frame = 0;
    std::optional<Reading> unscaled;  // Only in float16, where the product can overflow.
  };

  struct Pending {
    LossReading probe;
    Reading reading;
    Scalar scalar;
    bool replaced = false;
    bool is_final = true;
  };

  struct State {
    std::deque<Pending> pending;
    int64_t steps = 0;
    double learning_rate = NAN;
    int64_t rate_is_of = -1;  // The step that has that rate.
    bool has_loss = false;    // Since the last step.
    // The windows in which this step and the one before had their first backward pass, or 0.
    uint64_t step_began = 0;
    uint64_t last_step_began = 0;
    bool builds_graph = false;  // Since the window or the last backward pass began.
    // An evaluation's loss may not be finite, so the ops that use it are looked at.
    bool follows_losses = false;
    // Since the last backward pass, no batch has come and the model has not run again.
    bool only_metrics_follow = false;
    std::optional<Scaled> scaled;
    std::vector<Scalar> trained;           // The latest losses at which backward passes began.
    std::optional<LossReading> gradients;  // Those that GradScaler has last looked at.
    std::optional<uint32_t> last_normalization;  // The frame of the window's latest.
    std::vector<uint32_t> final_normalizations;  // Frames that have been a window's last.
    // Each operator that has made a trained loss, with its line. Some have also made a metric, as
    // the line of a shared helper does, and those prove nothing.
    std::vector<std::pair<uint32_t, uint64_t>> loss_makers;
    std::vector<std::pair<uint32_t, uint64_t>> metric_makers;
  };

  static Scalar scalar_of(const Use& use);
  void follow_arguments(const HookedOp& op, const std::vector<Use>& uses, OpenOp& open);
  void look_at_arguments(const HookedOp& op, Arguments arguments, const std::vector<Use>& uses,
                         OpenOp& open);
  void look_at_results(const HookedOp& op, const std::vector<Use>& results, const OpenOp& open);
  void begin_backward(const Use& loss, const OpenOp& open);
  void note_product(const Use& use, const Argument& other, OpenOp& open);
  bool settle_evaluated(LossRange losses, LossReading::Handling handling);
  bool is_evaluated_loss(const HookedOp& op, const OpenOp& open);
  Pending* find_evaluated(const Use& use);
  std::optional<Reading> start_reading(const Use& use, const OpenOp& open, bool needed);
  LossReading describe(LossReading::Kind kind, const OpenOp& open, uint32_t argument) const;
  Pending* read(LossReading probe, const Use& use, const OpenOp& open,
                std::optional<Reading> reading = std::nullopt);
  void poll(uint64_t passed, bool is_final);

  const Windows& windows_;
  const CallStacks& stacks_;
  const StorageTable& storages_;
  Operands& operands_;
  Saver& saver_;
  LossJudge judge_;
  State state_;
  bool uses_float16_ = false;
  std::optional<uint32_t> scaling_frame_;  // Where a scaler of the job's own multiplies its loss.
};

}  // namespace torchrepro::recorder
