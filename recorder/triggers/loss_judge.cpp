#include "recorder/triggers/loss_judge.h"

#include <algorithm>
#include <cmath>

#include "base/assertion.h"
#include "base/debug_log.h"
#include "recorder/journal/exit_handlers.h"
#include "recorder/journal/warning.h"

namespace torchrepro::recorder {
namespace {

using RequestState = journal::CaptureRequest::State;
using Subject = journal::CaptureRequest::Subject;

// A loss scaler skips a step now and then, and a harmless NaN is followed by a finite loss. This
// many non-finite values in a row are a failure. At the end of the job, kSeveralInARow are enough.
constexpr int64_t kManyInARow = 8;
constexpr int64_t kSeveralInARow = 3;

// GradScaler halves its scale at each skip, and a healthy job may need twenty skips at its start.
// Below this scale, the scale cannot be what makes the gradients overflow.
constexpr double kUselessScale = 1.0 / 256;

// An evaluation may collect the losses of this many batches before it leaves out their NaNs.
constexpr uint64_t kMostWindowsUndecided = 1024;

// A job that keeps going back to a checkpoint and failing again must not fill the disk.
constexpr int kMostRequests = 16;

// A NaN that recurs must not keep pausing the job. A held request may prove harmless, so it has a
// budget of its own.
constexpr int kMostPausesForRaised = 4;
constexpr int kMostPausesForHeld = 2;

journal::Loss loss_of(const LossReading& reading) {
  return {.step = reading.step,
          .value = reading.value,
          .learning_rate = reading.learning_rate,
          .frame = reading.frame,
          .trained = reading.kind == LossReading::Kind::kTrainedLoss};
}

}  // namespace

// Returns the header's capture requests for non-finite events.
std::span<journal::CaptureRequest> LossJudge::slots() const {
  auto& all = journal_.header().capture_requests;
  return {all.data(), journal::Header::kLearningRequest};
}

bool LossJudge::wants(LossReading::Kind kind) const {
  const Reported& reported = state_.reported;
  if (state_.has_stopped_watching || reported.requests >= kMostRequests) return false;
  // An evaluation uses the weights and the running statistics, so a request about either explains
  // the evaluation's NaNs.
  if (kind == LossReading::Kind::kEvaluatedLoss)
    return !reported.statistics && !(reported.everything && reported.loss_frame);
  return kind != LossReading::Kind::kStatistics || (!reported.everything && !reported.statistics);
}

void LossJudge::judge(const LossReading& reading) {
  if (reading.kind == LossReading::Kind::kTrainedLoss) decide_evaluation();
  if (!wants(reading.kind)) return;
  switch (reading.kind) {
    case LossReading::Kind::kTrainedLoss: return judge_trained(reading);
    case LossReading::Kind::kEvaluatedLoss: return judge_evaluated(reading);
    case LossReading::Kind::kGradient: break;  // See `judge_gradient`.
    case LossReading::Kind::kSkipped: return judge_skip(reading);
    case LossReading::Kind::kScale: return judge_scale(reading.value);
    case LossReading::Kind::kStatistics:
      if (!std::isfinite(reading.value) && !state_.bad_statistics) state_.bad_statistics = reading;
      break;
  }
}

bool LossJudge::wants_gradients() const {
  return wants(LossReading::Kind::kGradient) && !has_scaler() && !state_.is_guarded &&
         !state_.reported.everything && !state_.reported.loss_frame;
}

bool LossJudge::before_update(int64_t step, bool has_bad_gradient) {
  auto& training = state_.training;
  // No loss scaler has shown itself before this update, so the job has none.
  if (training && !state_.has_raised_in_training &&
      training->kind == LossReading::Kind::kTrainedLoss)
    raise(training);
  // After a harmless NaN, another is worth a pause only if it is about to corrupt the weights.
  if (training && training->step == step && has_bad_gradient) ask_for_pause(*training);
  return training || !wants_gradients();
}

void LossJudge::judge_gradient(const LossReading& reading, bool reaches_weights) {
  auto& training = state_.training;
  training = hold(reading);
  if (training) ask_for_pause(*training);
  if (reaches_weights) raise(training);
}

void LossJudge::ask_for_pause(Held& held) {
  if (!std::exchange(held.has_paused, true)) due_pause_ = held.request;
}

const journal::CaptureRequest* LossJudge::take_pause() {
  const journal::CaptureRequest* request = due_pause_.exchange(nullptr);
  if (request == nullptr || request->state == RequestState::kFree ||
      request->state == RequestState::kWritten)
    return nullptr;
  const bool is_in_budget = request->state == RequestState::kHeld
                                ? ++pauses_for_held_ <= kMostPausesForHeld
                                : ++pauses_for_raised_ <= kMostPausesForRaised;
  return is_in_budget ? request : nullptr;
}

void LossJudge::judge_trained(const LossReading& reading) {
  auto& training = state_.training;
  Reported& reported = state_.reported;
  state_.history.add(loss_of(reading), reading.batch.get());
  state_.trained_frame = reading.frame;
  if (training && training->kind == LossReading::Kind::kGradient && reading.step > training->step)
    std::isfinite(reading.value) ? release(training) : raise(training);
  const bool follows_suspect =
      training && training->kind == reading.kind && training->frame == reading.frame;
  if (std::isfinite(reading.value)) {
    // Only a later step shows a recovery: while gradients accumulate, the step's other losses are
    // finite although its NaN will reach the weights. A job with no optimizer stays in step 0.
    const auto is_after = [&](int64_t step) { return reading.step > step || reading.step == 0; };
    if (is_after(state_.step_of_last_request)) {
      reported.everything = false;
      if (reported.loss_frame == reading.frame) reported.loss_frame.reset();
    }
    const bool has_recovered = training && is_after(training->step);
    if (has_recovered) training->finite_loss_followed = true;
    if (follows_suspect && (has_scaler() || (state_.has_raised_in_training && has_recovered)))
      release(training);
    return;
  }
  if (reported.everything || reported.loss_frame == reading.frame ||
      (state_.is_guarded && !has_scaler())) {
    return;
  }
  if (follows_suspect) {
    ++training->in_a_row;
    training->finite_loss_followed = false;
  }
  // The job may have left the line of the held loss for good, as after a warm-up.
  const bool has_moved_on =
      training && training->finite_loss_followed && training->step < reading.step;
  // A NaN may last while the gradients stay finite and the updates go on. A large model's weights
  // of the held step are then gone, so only the latest step can be explained.
  if (follows_suspect && training->in_a_row >= kManyInARow && reading.in_large_model &&
      !training->has_paused && reading.step > training->step && state_.skipped_in_a_row == 0) {
    release(training);
    training = hold(reading);
    return raise(training);
  }
  if (!training || training->kind != reading.kind || has_moved_on) {
    release(training);
    training = hold(reading);
  }
  // Skipping the step does not undo what the step has done to the running statistics.
  if (training &&
      (training->request->details.statistics.op != 0 || training->in_a_row >= kManyInARow))
    raise(training);
}

void LossJudge::judge_evaluated(const LossReading& reading) {
  using enum Reported::Evaluation;
  auto& reported = state_.reported.evaluation;
  auto& repeated = state_.repeated_evaluation;
  if (std::isfinite(reading.value)) {
    if (reported == kUntilFinite) reported = state_.has_raised ? kUnlessLasting : kNo;
    release(repeated);
  } else if (reported == kUnlessLasting) {
    if (!repeated) return void(repeated = hold(reading));
    if (++repeated->in_a_row >= kManyInARow) raise(repeated);
  } else if (reported == kNo) {
    // An earlier loss that the job has tested and left out must not hide this one.
    if (state_.evaluation && state_.evaluation->was_tested) decide_evaluation();
    if (!state_.evaluation) state_.evaluation = hold(reading);
    note_handling(state_.bad_statistics ? LossReading::Handling::kUsed : reading.handling);
  }
}

void LossJudge::judge_skip(const LossReading& reading) {
  auto& training = state_.training;
  Reported& reported = state_.reported;
  state_.skipped_in_a_row = reading.value != 0 ? state_.skipped_in_a_row + 1 : 0;
  reported.skipped_steps &= reading.value != 0;
  if (training && training->kind == LossReading::Kind::kSkipped) release(training);
  if (state_.skipped_in_a_row < kManyInARow || training || reading.tensor.op == 0 ||
      reported.everything || reported.skipped_steps) {
    return;
  }
  // The latest skipped step is held, because its scale is the smallest and least to blame.
  training = hold(reading);
  if (training) training->in_a_row = state_.skipped_in_a_row;
}

void LossJudge::judge_scale(double scale) {
  state_.history.set_scale(scale);
  if (state_.training && state_.training->kind == LossReading::Kind::kSkipped &&
      scale < kUselessScale)
    raise(state_.training);
}

uint64_t LossJudge::undecided_evaluation() const {
  return state_.evaluation ? state_.evaluation->request->details.tensor.op : 0;
}

void LossJudge::note_handling(LossReading::Handling handling) {
  auto& held = state_.evaluation;
  if (!held) return;
  // A training loop that tests its loss does so to skip the step, which is worth a report.
  const bool is_tested = handling == LossReading::Handling::kTested;
  held->was_tested |= is_tested;
  if (handling == LossReading::Handling::kReplaced) return release(held);
  if (handling == LossReading::Handling::kUsed || (is_tested && held->in_training)) raise(held);
}

void LossJudge::decide_evaluation() {
  auto& held = state_.evaluation;
  held && held->was_tested ? release(held) : raise(held);
}

void LossJudge::note_progress(uint64_t window, int64_t steps) {
  auto& training = state_.training;
  auto& evaluation = state_.evaluation;
  // A job shows whether it has GradScaler only at its first step. With a custom loss scaler, an
  // optimizer that runs after the NaN shows that the step was not skipped.
  if (training && training->kind != LossReading::Kind::kGradient && !state_.has_scaler &&
      !state_.has_raised_in_training &&
      (state_.has_own_scaler
           ? steps > training->step && steps != INT64_MAX
           : steps > 0 || window > training->request->details.window + kManyInARow)) {
    raise(training);
  }
  if (state_.bad_statistics && state_.bad_statistics->window < window) {
    auto statistics = hold(*std::exchange(state_.bad_statistics, std::nullopt));
    raise(statistics);
  }
  if (evaluation && window > evaluation->request->details.window + kMostWindowsUndecided)
    decide_evaluation();
}

void LossJudge::finish(uint64_t window) {
  note_progress(window + 1, INT64_MAX);
  // A job that ends right after it has tested a loss has not continued without that loss.
  if (auto& held = state_.evaluation; held && window <= held->request->details.window) raise(held);
  decide_evaluation();
  if (auto& held = state_.training; held && held->kind == LossReading::Kind::kGradient)
    release(held);
  if (auto& held = state_.training; held && (held->in_a_row >= kSeveralInARow ||
                                             (!has_scaler() && !held->finite_loss_followed))) {
    raise(held);
  }
  if (auto& held = state_.repeated_evaluation; held && held->in_a_row >= kSeveralInARow)
    raise(held);
  for (auto& request : slots()) request.details.was_last = window <= request.details.window + 1;
}

// Retains the events that led up to a reading. Returns nullopt if no request slot is free.
std::optional<LossJudge::Held> LossJudge::hold(const LossReading& reading) {
  assert_that(reading.first_window <= reading.window,
              "a capture request includes the window of its reading");
  const auto all = slots();
  const auto free = std::ranges::find_if(all, [](const journal::CaptureRequest& request) {
    return request.state == RequestState::kFree;
  });
  if (free == all.end()) return std::nullopt;
  const journal::Loss evaluated = loss_of(reading);
  state_.history.write_to(journal_,
                          reading.kind == LossReading::Kind::kEvaluatedLoss ? &evaluated : nullptr,
                          reading.batch.get());
  queue_.fence_copies(1);
  auto events = journal_.latest_events();
  events.first_window = std::max(events.first_window, reading.first_window);
  free->details = {
      .events = events,
      .at = time_now(),
      .subject = reading.kind == LossReading::Kind::kSkipped ||
                         reading.kind == LossReading::Kind::kGradient
                     ? Subject::kGradients
                 : reading.kind == LossReading::Kind::kStatistics ? Subject::kStatistics
                                                                  : Subject::kLoss,
      .tensor = reading.tensor,
      .statistics = state_.bad_statistics ? state_.bad_statistics->tensor
                                          : journal::CaptureRequest::TensorRef(),
      .value = reading.value,
      .window = reading.window,
      .thread = reading.thread,
      .is_in_training = reading.kind != LossReading::Kind::kEvaluatedLoss || reading.in_training};
  free->state = RequestState::kHeld;
  return Held{&*free, reading.kind, reading.frame, reading.step, reading.in_training};
}

void LossJudge::release(std::optional<Held>& held) {
  if (!held) return;
  held->request->state = RequestState::kFree;
  held.reset();
  journal_.free_unneeded();
}

void LossJudge::raise(std::optional<Held>& held) {
  if (!held) return;
  ask_for_pause(*held);
  const Held raised = *held;
  held.reset();
  auto& details = raised.request->details;
  Reported& reported = state_.reported;
  debug_log("a value of window {} is not finite, and gets a capture", details.window);
  if (raised.kind == LossReading::Kind::kTrainedLoss ||
      raised.kind == LossReading::Kind::kSkipped) {
    if (state_.skipped_in_a_row > 1) details.skipped_steps = state_.skipped_in_a_row;
    state_.has_raised_in_training = reported.skipped_steps = true;
    reported.loss_frame = raised.frame;
    state_.step_of_last_request = raised.step;
  } else if (raised.kind == LossReading::Kind::kGradient) {
    state_.has_raised_in_training = reported.skipped_steps = true;
    reported.loss_frame = state_.trained_frame;
    state_.step_of_last_request = raised.step;
  } else {
    reported.evaluation = Reported::Evaluation::kUntilFinite;
  }
  reported.statistics |=
      details.statistics.op != 0 || raised.kind == LossReading::Kind::kStatistics;
  // Whatever corrupted one value may have corrupted all the others too.
  reported.everything = true;
  release(state_.training);
  release(state_.evaluation);
  release(state_.repeated_evaluation);
  state_.bad_statistics.reset();
  state_.has_raised = true;
  raised.request->state = RequestState::kRaised;
  on_request_();
  if (++reported.requests == kMostRequests)
    warn_once("16 values that were not finite have been captured, and no more will be");
}

void LossJudge::stop_watching() {
  state_.history.write_to(journal_, nullptr, nullptr);
  release(state_.training);
  release(state_.repeated_evaluation);
  decide_evaluation();
  state_.bad_statistics.reset();
  state_.has_stopped_watching = true;
}

void LossJudge::free_capture_requests(bool all) {
  if (all) state_.training = state_.evaluation = state_.repeated_evaluation = std::nullopt;
  for (auto& request : slots()) {
    if (!all && request.state != RequestState::kWritten) continue;
    request.state = RequestState::kFree;
    journal_.free_unneeded();
  }
}

void LossJudge::reset(bool is_guarded) {
  Reported lasting = state_.reported;
  lasting.everything &= lasting.loss_frame.has_value();
  // A block may be too short to show whether a NaN lasts.
  if (lasting.evaluation == Reported::Evaluation::kUnlessLasting)
    lasting.evaluation = Reported::Evaluation::kNo;
  if (lasting.requests > 0) reported_by_call_site_[state_.call_site] = lasting;
  state_ = {.is_guarded = is_guarded};
}

void LossJudge::enter_block(uint64_t call_site) {
  state_.call_site = call_site;
  if (const auto earlier = reported_by_call_site_.find(call_site);
      earlier != reported_by_call_site_.end())
    state_.reported = earlier->second;
}

}  // namespace torchrepro::recorder
