#pragma once

#include <unordered_map>

#include "recorder/triggers/loss_history.h"

namespace torchrepro::recorder {

// A small value that the recorder has read from the job, and where the value came from.
struct LossReading {
  enum class Kind : uint8_t {
    kTrainedLoss,    // A loss at which a backward pass began.
    kEvaluatedLoss,  // A loss at which no backward pass began.
    kGradient,       // A gradient that is not finite, found just before an optimizer's update.
    kStatistics,     // A running variance.
    kSkipped,        // Nonzero if GradScaler skipped the step. `tensor` names the gradients.
    kScale,          // GradScaler's scale in that step.
  };

  // What the job has done with an evaluated loss. A higher value overrides a lower one.
  enum class Handling : uint8_t {
    kNotYet,
    kTested,    // The job has tested whether the loss is finite, and may go on without it.
    kUsed,      // The job has read the loss as a number.
    kReplaced,  // An op such as `nan_to_num` or `where` has left the loss out.
  };

  Kind kind = Kind::kTrainedLoss;
  double value = 0;  // Of several elements, the first that is not finite, or else the last.
  journal::CaptureRequest::TensorRef tensor;
  uint64_t window = 0;
  uint64_t first_window = 0;  // The earliest window that may have produced a NaN that shows here.
  int64_t step = 0;
  uint32_t frame = 0;
  uint32_t thread = 0;
  double learning_rate = 0;
  std::shared_ptr<const BatchSamples> batch;
  Handling handling = Handling::kUsed;
  // A backward pass may follow, in which case only the trained loss counts.
  bool in_training = false;
  bool in_large_model = false;  // The journal lacks the weights.
};

// Decides which non-finite values get a capture, and keeps the history of losses. The LossWatch
// gives the judge each reading once its value is known, in the order of the ops, under the
// recording's lock.
//
// The first non-finite value in an evaluation, in running statistics and in training each raise a
// capture request, unless an earlier request explains the value. If finite losses follow, that NaN
// was harmless. From then on, only a NaN that lasts raises another request.
class LossJudge {
 public:
  // Called after each capture request has been raised.
  using Listener = void (*)();

  // `is_guarded` is true under `--nan`. The NaN guard then stops the job at a non-finite trained
  // loss, unless a loss scaler is in use, so the judge raises no request for that loss.
  LossJudge(Journal& journal, DeviceQueue& queue, Listener on_request, bool is_guarded)
      : journal_(journal),
        queue_(queue),
        on_request_(on_request),
        state_{.is_guarded = is_guarded} {}

  // Returns whether a reading of this kind could still matter, and so is worth its copy.
  [[nodiscard]] bool wants(LossReading::Kind kind) const;
  [[nodiscard]] bool has_raised() const { return state_.has_raised; }
  [[nodiscard]] LossHistory& history() { return state_.history; }

  // Notes that the job uses GradScaler. A loss scaler skips a step whose values are not finite, so
  // one such step is no failure.
  void note_scaler() { state_.has_scaler = true; }
  // Notes a custom loss scaler, which uses none of GradScaler's ops and skips a step by not calling
  // the optimizer.
  void note_own_scaler() { state_.has_own_scaler = true; }
  [[nodiscard]] bool has_scaler() const { return state_.has_scaler || state_.has_own_scaler; }

  void judge(const LossReading& reading);

  // Returns whether the gradients of a step are worth a check before its update.
  [[nodiscard]] bool wants_gradients() const;
  // Notes that an optimizer is about to update the weights, and that all readings so far have been
  // judged. Returns whether a loss of this step was not finite.
  bool before_update(int64_t step, bool has_bad_gradient);
  // An optimizer that is not torch's own may ignore a bad gradient, and an optimizer's hook may
  // clean one. The request is then raised only if a later loss is not finite.
  void judge_gradient(const LossReading& reading, bool reaches_weights);

  // The job pauses for its first few requests, while its weights are still those behind the value.
  [[nodiscard]] bool is_pause_due() const {
    return due_pause_.load(std::memory_order_relaxed) != nullptr;
  }
  // Returns the request to pause for, or null if the request has been written or freed meanwhile.
  const journal::CaptureRequest* take_pause();

  // Returns the op of a non-finite evaluated loss that the job may yet replace, or 0.
  [[nodiscard]] uint64_t undecided_evaluation() const;
  // Notes what the job has done with that undecided loss.
  void note_handling(LossReading::Handling handling);
  // Stops waiting for the job to handle the undecided loss. Raises the capture request, unless the
  // job has tested the loss and left it out.
  void decide_evaluation();

  // Notes that all readings before `window` have been judged, and that the job has made `steps`
  // steps.
  void note_progress(uint64_t window, int64_t steps);

  // Decides the held requests, because the job is about to end in this window.
  void finish(uint64_t window);

  // Writes the history for the NaN guard's stop, and ignores all later readings.
  void stop_watching();

  // Frees the capture requests that the collector has written, or with `all` every request.
  void free_capture_requests(bool all);

  // Forgets the job so far, for a new recorded block.
  void reset(bool is_guarded);
  // Says from which call site the new block is entered. A NaN that lasts from the
  // previous block at the same call site gets no new capture.
  void enter_block(uint64_t call_site);

 private:
  // A capture request whose events are retained while later values decide whether it is raised.
  struct Held {
    journal::CaptureRequest* request;
    LossReading::Kind kind;
    uint32_t frame;
    int64_t step;
    bool in_training;
    int64_t in_a_row = 1;
    bool was_tested = false;
    bool has_paused = false;
    bool finite_loss_followed = false;  // A later trained loss was finite, from any line.
  };

  // What the requests so far explain. A value that they explain gets no new request.
  struct Reported {
    enum class Evaluation : uint8_t {
      kNo,
      kUntilFinite,
      kUnlessLasting,
    };

    Evaluation evaluation = Evaluation::kNo;
    bool statistics = false;
    // All trained losses and statistics, until any trained loss is finite.
    bool everything = false;
    // The trained loss from this frame, until that loss is finite.
    std::optional<uint32_t> loss_frame;
    bool skipped_steps = false;  // Skipped steps, until GradScaler takes a step.
    int requests = 0;
  };

  struct State {
    bool is_guarded = false;
    LossHistory history;
    Reported reported;
    std::optional<Held> training;    // A non-finite trained loss, or a run of skipped steps.
    std::optional<Held> evaluation;  // See `undecided_evaluation`.
    std::optional<Held> repeated_evaluation;  // Raised only if the NaN lasts.
    // A non-finite running variance. It waits until the losses of its window have been judged.
    std::optional<LossReading> bad_statistics;
    bool has_raised = false;
    bool has_raised_in_training = false;
    bool has_stopped_watching = false;
    bool has_scaler = false;
    bool has_own_scaler = false;
    int64_t skipped_in_a_row = 0;
    // The step of the latest request that was raised in training.
    int64_t step_of_last_request = -1;
    uint64_t call_site = 0;
    uint32_t trained_frame = 0;  // The frame of the latest trained loss.
  };

  [[nodiscard]] std::span<journal::CaptureRequest> slots() const;
  void judge_trained(const LossReading& reading);
  void judge_evaluated(const LossReading& reading);
  void judge_skip(const LossReading& reading);
  void judge_scale(double scale);
  std::optional<Held> hold(const LossReading& reading);
  void release(std::optional<Held>& held);
  void raise(std::optional<Held>& held);
  void ask_for_pause(Held& held);

  Journal& journal_;
  DeviceQueue& queue_;
  Listener on_request_;
  State state_;
  std::atomic<journal::CaptureRequest*> due_pause_ = nullptr;
  int pauses_for_raised_ = 0;
  int pauses_for_held_ = 0;
  std::unordered_map<uint64_t, Reported> reported_by_call_site_;
};

}  // namespace torchrepro::recorder
