#pragma once

#include <cmath>
#include <deque>

#include "recorder/call_stacks.h"
#include "recorder/loss_judge.h"

namespace torchrepro::recorder {

// Finds a job's losses among its ops, and reads them without waiting: a value on a device is copied
// into the journal, and given to the LossJudge once it has landed. It does the same for running
// statistics and for GradScaler's decisions. The Recording calls it under its lock.
class LossWatch {
 public:
  LossWatch(const Windows& windows, const CallStacks& stacks, Operands& operands, Saver& saver,
            LossJudge judge)
      : windows_(windows),
        stacks_(stacks),
        operands_(operands),
        saver_(saver),
        judge_(std::move(judge)) {}

  [[nodiscard]] LossJudge& judge() { return judge_; }

  // Around each op that is recorded and runs. `has_node` says that autograd keeps a node for it.
  void before_op(const TappedOp& op, Arguments arguments, const std::vector<Use>& uses,
                 OpenOp& open, bool has_node) {
    state_.builds_graph |= has_node;
    if (op.loss.role != ops::LossRole::kNone) look_at_arguments(op, arguments, uses, open);
  }
  void after_op(const TappedOp& op, const std::vector<Use>& results, const OpenOp& open) {
    if (op.loss.role != ops::LossRole::kNone ||
        (!results.empty() && results[0].tensor->dim() == 0)) {
      look_at_results(op, results, open);
    }
  }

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

  // For a recording that begins anew. A job that goes on keeps its judge.
  void restart(std::optional<LossJudge> judge, int64_t steps);

 private:
  struct Pending {
    Probe probe;
    std::span<const std::byte> bytes;  // Empty once the probe has its value.
    c10::ScalarType dtype;
    journal::Version version;
    int64_t offset;
    bool in_training = false;  // A backward pass may follow, and then only its own loss counts.
    bool replaced = false;
    bool is_final = true;
  };

  struct State {
    std::deque<Pending> pending;
    int64_t steps = 0;
    double learning_rate = NAN;
    bool has_loss = false;  // Since the last step.
    // The windows in which this step and the one before had their first backward pass, or 0.
    uint64_t step_began = 0;
    uint64_t last_step_began = 0;
    bool builds_graph = false;       // Since the window or the last backward pass began.
    std::optional<Probe> gradients;  // Those that GradScaler has last looked at.
    std::optional<uint32_t> last_normalization;  // The frame of the window's latest.
    std::vector<uint32_t> final_normalizations;  // Frames that have been a window's last.
    // Each operator that has made a trained loss, with its line.
    std::vector<std::pair<uint32_t, uint64_t>> loss_makers;
  };

  void look_at_arguments(const TappedOp& op, Arguments arguments, const std::vector<Use>& uses,
                         OpenOp& open);
  void look_at_results(const TappedOp& op, const std::vector<Use>& results, const OpenOp& open);
  void begin_backward(const Use& loss, const OpenOp& open);
  Pending* find_evaluated(const Use& use);
  Probe describe(Probe::Kind kind, const OpenOp& open, uint32_t argument) const;
  Pending* read(Probe probe, const Use& use, const OpenOp& open);
  void poll(uint64_t passed, bool is_final);

  const Windows& windows_;
  const CallStacks& stacks_;
  Operands& operands_;
  Saver& saver_;
  LossJudge judge_;
  State state_;
};

}  // namespace torchrepro::recorder
