#pragma once

#include <unordered_map>

#include "recorder/triggers/loss_history.h"

namespace torchrepro::recorder {

// A small value of the job's that the recorder reads, and where it came from.
struct LossReading {
  enum class Kind : uint8_t {
    kTrainedLoss,    // A backward pass began at it.
    kEvaluatedLoss,  // A loss function's result, which nothing has taken the place of.
    kStatistics,     // A running variance.
    kSkipped,        // Whether GradScaler has skipped the step. Its place is that of the gradients.
    kScale,          // GradScaler's scale in that step.
  };

  // What the job has done with a loss that no backward pass began at. A later one overrides.
  enum class Handling : uint8_t {
    kNotYet,
    kTested,  // It has asked whether the loss is finite, and may go on without it.
    kUsed,    // It has read the loss as a number.
    kReplaced,
  };

  Kind kind = Kind::kTrainedLoss;
  double value = 0;  // Of a tensor, one that is not finite if there is any.
  journal::CaptureRequest::Place place;
  uint64_t window = 0;
  uint64_t first_window = 0;  // In which a NaN that shows here may have been born.
  int64_t step = 0;
  uint32_t frame = 0;
  uint32_t thread = 0;
  double learning_rate = 0;
  std::shared_ptr<const BatchSamples> batch;
  Handling handling = Handling::kUsed;
  bool in_training = false;  // A backward pass may follow, and then only its own loss counts.
};

// Decides which values that are not finite get a capture, and keeps the history of losses. The
// LossWatch gives it each probe once the value is known, in the order of the ops. Called under the
// recording's lock.
//
// The first such value in an evaluation, in running statistics and in training each raise an alarm,
// unless an earlier alarm explains it. If finite losses follow, that NaN was harmless, and from
// then on only a NaN that lasts raises another.
class LossJudge {
 public:
  // Told of each alarm that is raised.
  using Listener = void (*)();

  // With `is_guarded`, `--nan` stops the job at a loss that no loss scaler has a say in.
  LossJudge(Journal& journal, DeviceQueue& queue, Listener on_alarm, bool is_guarded)
      : journal_(journal), queue_(queue), on_alarm_(on_alarm), state_{.is_guarded = is_guarded} {}

  [[nodiscard]] bool wants(LossReading::Kind kind) const;
  [[nodiscard]] bool has_raised() const { return state_.has_raised; }
  [[nodiscard]] LossHistory& history() { return state_.history; }

  // A loss scaler skips a step whose values are not finite, so one such step is no failure.
  void note_scaler() { state_.has_scaler = true; }
  // The same for a scaler that uses none of torch's ops, and skips by not calling the optimizer.
  void note_own_scaler() { state_.has_own_scaler = true; }
  [[nodiscard]] bool has_scaler() const { return state_.has_scaler || state_.has_own_scaler; }

  void judge(const LossReading& probe);

  // The op of the evaluation's loss that is not finite and that the job may yet replace, or 0.
  [[nodiscard]] uint64_t undecided_evaluation() const;
  void note_handling(LossReading::Handling handling);
  // Stops waiting. The alarm is raised, unless an evaluation has tested that loss and left it out.
  void decide_evaluation();

  // Every probe of the windows before this one has been given, and the job has made so many steps.
  void note_progress(uint64_t window, int64_t steps);

  // The job is about to end, in this window.
  void finish(uint64_t window);

  // For an alarm of `--nan`: writes the history, and raises no alarm from now on.
  void stop_watching();

  // Frees the events of the alarms that the collector has written, or with `all` of every one.
  void free_capture_requests(bool all);

  // Forgets the job so far, for a new block. `enter_block` then says from which place in the
  // program that block is entered: a NaN that lasts from the previous block there is not new.
  void reset(bool is_guarded);
  void enter_block(uint64_t place);

 private:
  // An alarm whose events are kept, while later values decide whether it is raised.
  struct Held {
    journal::CaptureRequest* alarm;
    LossReading::Kind kind;
    uint32_t frame;
    int64_t step;
    bool in_training;
    int64_t in_a_row = 1;
    bool was_tested = false;
    bool finite_loss_followed = false;  // From another line.
  };

  // What the alarms so far account for, and so gets no other.
  struct Reported {
    enum class Evaluation : uint8_t {
      kNo,
      kUntilFinite,
      kUnlessLasting,
    };

    Evaluation evaluation = Evaluation::kNo;
    bool statistics = false;
    bool everything = false;             // Until any trained loss is finite.
    std::optional<uint32_t> loss_frame;  // The trained loss from there, until it is finite.
    bool skipped_steps = false;          // Until GradScaler takes a step.
    int alarms = 0;
  };

  struct State {
    bool is_guarded = false;
    LossHistory history;
    Reported reported;
    std::optional<Held> suspect;              // Of the training.
    std::optional<Held> evaluation;           // See `undecided_evaluation`.
    std::optional<Held> repeated_evaluation;  // It is raised only if it lasts.
    std::optional<LossReading> spoiled;  // Statistics, until the losses of their window are given.
    bool has_raised = false;
    bool has_raised_in_training = false;
    bool has_stopped_watching = false;
    bool has_scaler = false;
    bool has_own_scaler = false;
    int64_t skipped_in_a_row = 0;
    int64_t step_of_nan_check = -1;  // Of the latest one in training.
    uint64_t place = 0;
  };

  [[nodiscard]] std::span<journal::CaptureRequest> alarms() const;
  void judge_trained(const LossReading& probe);
  void judge_evaluated(const LossReading& probe);
  void judge_skip(const LossReading& probe);
  void judge_scale(double scale);
  std::optional<Held> hold(const LossReading& probe);
  void release(std::optional<Held>& held);
  void raise(std::optional<Held>& held);

  Journal& journal_;
  DeviceQueue& queue_;
  Listener on_alarm_;
  State state_;
  std::unordered_map<uint64_t, Reported> reported_by_place_;
};

}  // namespace torchrepro::recorder
