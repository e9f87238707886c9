#pragma once

#include "recorder/loss_history.h"

namespace torchrepro::recorder {

// A small value of the job's that the recorder reads, and where it came from.
struct Probe {
  enum class Kind : uint8_t {
    kTrainedLoss,    // A backward pass began at it.
    kEvaluatedLoss,  // A loss function's result, which nothing has taken the place of.
    kStatistics,     // A running variance.
    kSkipped,        // Whether GradScaler has skipped the step. Its place is that of the gradients.
    kScale,          // GradScaler's scale in that step.
  };

  Kind kind = Kind::kTrainedLoss;
  double value = 0;  // Of a tensor, one that is not finite if there is any.
  journal::Alarm::Place place;
  uint64_t window = 0;
  uint64_t first_window = 0;  // In which a NaN that shows here may have been born.
  int64_t step = 0;
  uint32_t frame = 0;
  uint32_t thread = 0;
  double learning_rate = 0;
  std::shared_ptr<const BatchSamples> batch;
};

// Decides which values that are not finite get a capture, and keeps the history of losses. The
// LossWatch gives it each probe once the value is known, in the order of the ops. Called under the
// recording's lock.
//
// A job gets one alarm. If that came from an evaluation or a buffer, and the job then trains
// soundly, it can get one more from its training.
class LossJudge {
 public:
  // Told of each alarm that is raised.
  using Listener = void (*)();

  // With `is_guarded`, `--nan` stops the job at a loss that GradScaler has no say in.
  LossJudge(Journal& journal, DeviceQueue& queue, Listener on_alarm, bool is_guarded)
      : journal_(&journal), queue_(&queue), on_alarm_(on_alarm), is_guarded_(is_guarded) {}

  [[nodiscard]] bool wants(Probe::Kind kind) const;
  [[nodiscard]] bool has_raised() const { return has_raised_; }
  [[nodiscard]] LossHistory& history() { return history_; }

  void note_scaler() { has_scaler_ = true; }
  void judge(const Probe& probe);

  // Every probe of the windows before this one has been given, and the job has made so many steps.
  void note_progress(uint64_t window, int64_t steps);

  // The job is about to end, in this window.
  void finish(uint64_t window);

  // For an alarm of `--nan`: writes the history, and raises no alarm from now on.
  void give_way();

  // Frees the events of the alarms that the harvester has written, or with `all` of every one.
  void free_alarms(bool all);

 private:
  enum class Armed : uint8_t { kAll, kAfterSoundStep, kTraining, kNothing };
  enum Slot : uint8_t { kEvaluationSlot, kTrainingSlot };

  // The probe whose events the training slot holds, while GradScaler may explain it.
  struct Suspect {
    Probe::Kind kind;
    uint32_t frame;
    uint64_t window;
    int64_t in_a_row = 1;
  };

  [[nodiscard]] journal::Alarm& alarm(Slot slot) const { return journal_->header().alarms[slot]; }
  void judge_trained(const Probe& probe);
  void judge_scale(double scale);
  void hold(Slot slot, const Probe& probe);
  void release_suspect();
  void raise(Slot slot);

  Journal* journal_;
  DeviceQueue* queue_;
  Listener on_alarm_;
  bool is_guarded_;
  LossHistory history_;
  Armed armed_ = Armed::kAll;
  std::optional<Suspect> suspect_;
  std::optional<Probe> spoiled_;  // Statistics, until the losses of their window have been given.
  bool has_raised_ = false;
  bool has_scaler_ = false;
  int64_t skipped_in_a_row_ = 0;
};

}  // namespace torchrepro::recorder
