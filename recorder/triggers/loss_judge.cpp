#include "recorder/triggers/loss_judge.h"

#include <algorithm>
#include <cmath>

#include "base/debug_log.h"
#include "recorder/journal/exit_handlers.h"
#include "recorder/journal/warning.h"

namespace torchrepro::recorder {
namespace {

using RequestState = journal::CaptureRequest::State;
using Subject = journal::CaptureRequest::Subject;

// A loss scaler skips a step now and then, and a harmless NaN is followed by a finite loss. So many
// in a row are neither.
constexpr int64_t kManyInARow = 8;
constexpr int64_t kSeveralInARow = 3;

// GradScaler halves its scale at each skip, and a sound job may need twenty of those at its start.
// Once it shrinks the gradients by this much, it is not the scale that makes them overflow.
constexpr double kUselessScale = 1.0 / 256;

// An evaluation may collect the losses of so many batches before it leaves out their NaNs.
constexpr uint64_t kMostWindowsUndecided = 1024;

// A job that keeps going back to a checkpoint and failing again must not fill the disk.
constexpr int kMostAlarms = 16;

journal::Loss loss_of(const LossReading& probe) {
  return {.step = probe.step,
          .value = probe.value,
          .learning_rate = probe.learning_rate,
          .frame = probe.frame,
          .trained = probe.kind == LossReading::Kind::kTrainedLoss};
}

}  // namespace

// The header's last alarm is the StepRequest's.
std::span<journal::CaptureRequest> LossJudge::alarms() const {
  auto& all = journal_.header().alarms;
  return {all.data(), all.size() - 1};
}

bool LossJudge::wants(LossReading::Kind kind) const {
  const Reported& reported = state_.reported;
  if (state_.has_stopped_watching || reported.alarms >= kMostAlarms) return false;
  // An evaluation uses the weights and the running statistics, so their alarms explain its NaNs.
  if (kind == LossReading::Kind::kEvaluatedLoss)
    return !reported.statistics && !(reported.everything && reported.loss_frame);
  return kind != LossReading::Kind::kStatistics || (!reported.everything && !reported.statistics);
}

void LossJudge::judge(const LossReading& probe) {
  if (probe.kind == LossReading::Kind::kTrainedLoss) decide_evaluation();
  if (!wants(probe.kind)) return;
  switch (probe.kind) {
    case LossReading::Kind::kTrainedLoss: return judge_trained(probe);
    case LossReading::Kind::kEvaluatedLoss: return judge_evaluated(probe);
    case LossReading::Kind::kSkipped: return judge_skip(probe);
    case LossReading::Kind::kScale: return judge_scale(probe.value);
    case LossReading::Kind::kStatistics:
      if (!std::isfinite(probe.value) && !state_.spoiled) state_.spoiled = probe;
      break;
  }
}

void LossJudge::judge_trained(const LossReading& probe) {
  auto& suspect = state_.suspect;
  Reported& reported = state_.reported;
  state_.history.add(loss_of(probe), probe.batch.get());
  const bool follows_suspect =
      suspect && suspect->kind == probe.kind && suspect->frame == probe.frame;
  if (std::isfinite(probe.value)) {
    // While gradients accumulate, the step's other losses are finite although its NaN will reach
    // the weights. A job without an optimizer stays in step 0.
    const auto is_after = [&](int64_t step) { return probe.step > step || probe.step == 0; };
    if (is_after(state_.step_of_nan_check)) {
      reported.everything = false;
      if (reported.loss_frame == probe.frame) reported.loss_frame.reset();
    }
    const bool has_recovered = suspect && is_after(suspect->step);
    if (has_recovered) suspect->finite_loss_followed = true;
    if (follows_suspect && (has_scaler() || (state_.has_raised_in_training && has_recovered)))
      release(suspect);
    return;
  }
  if (reported.everything || reported.loss_frame == probe.frame ||
      (state_.is_guarded && !has_scaler())) {
    return;
  }
  if (follows_suspect) {
    ++suspect->in_a_row;
    suspect->finite_loss_followed = false;
  }
  // The job may have left the suspect's line for good, as after a warm-up.
  const bool has_moved_on = suspect && suspect->finite_loss_followed && suspect->step < probe.step;
  if (!suspect || suspect->kind != probe.kind || has_moved_on) {
    release(suspect);
    suspect = hold(probe);
  }
  // Skipping the step does not undo what it has done to the statistics.
  if (suspect && (suspect->alarm->details.statistics.op != 0 || suspect->in_a_row >= kManyInARow))
    raise(suspect);
}

void LossJudge::judge_evaluated(const LossReading& probe) {
  using enum Reported::Evaluation;
  auto& reported = state_.reported.evaluation;
  auto& repeated = state_.repeated_evaluation;
  if (std::isfinite(probe.value)) {
    if (reported == kUntilFinite) reported = state_.has_raised ? kUnlessLasting : kNo;
    release(repeated);
  } else if (reported == kUnlessLasting) {
    if (!repeated) return void(repeated = hold(probe));
    if (++repeated->in_a_row >= kManyInARow) raise(repeated);
  } else if (reported == kNo) {
    // An earlier loss that the job has tested and left out must not hide this one.
    if (state_.evaluation && state_.evaluation->was_tested) decide_evaluation();
    if (!state_.evaluation) state_.evaluation = hold(probe);
    note_handling(state_.spoiled ? LossReading::Handling::kUsed : probe.handling);
  }
}

void LossJudge::judge_skip(const LossReading& probe) {
  auto& suspect = state_.suspect;
  Reported& reported = state_.reported;
  state_.skipped_in_a_row = probe.value != 0 ? state_.skipped_in_a_row + 1 : 0;
  reported.skipped_steps &= probe.value != 0;
  if (suspect && suspect->kind == LossReading::Kind::kSkipped) release(suspect);
  if (state_.skipped_in_a_row < kManyInARow || suspect || probe.place.op == 0 ||
      reported.everything || reported.skipped_steps) {
    return;
  }
  // The latest step is the one that the scale has the least part in.
  suspect = hold(probe);
  if (suspect) suspect->in_a_row = state_.skipped_in_a_row;
}

void LossJudge::judge_scale(double scale) {
  state_.history.set_scale(scale);
  if (state_.suspect && state_.suspect->kind == LossReading::Kind::kSkipped &&
      scale < kUselessScale)
    raise(state_.suspect);
}

uint64_t LossJudge::undecided_evaluation() const {
  return state_.evaluation ? state_.evaluation->alarm->details.place.op : 0;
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
  auto& suspect = state_.suspect;
  auto& evaluation = state_.evaluation;
  // A job shows whether it has GradScaler only at its first step. If it has a scaler of its own, an
  // optimizer that runs after the NaN shows that this step was not skipped.
  if (suspect && !state_.has_scaler && !state_.has_raised_in_training &&
      (state_.has_own_scaler
           ? steps > suspect->step && steps != INT64_MAX
           : steps > 0 || window > suspect->alarm->details.window + kManyInARow)) {
    raise(suspect);
  }
  if (state_.spoiled && state_.spoiled->window < window) {
    auto statistics = hold(*std::exchange(state_.spoiled, std::nullopt));
    raise(statistics);
  }
  if (evaluation && window > evaluation->alarm->details.window + kMostWindowsUndecided)
    decide_evaluation();
}

void LossJudge::finish(uint64_t window) {
  note_progress(window + 1, INT64_MAX);
  // A job that ends right after it has tested a loss has not gone on without that loss.
  if (auto& held = state_.evaluation; held && window <= held->alarm->details.window) raise(held);
  decide_evaluation();
  if (auto& held = state_.suspect; held && (held->in_a_row >= kSeveralInARow ||
                                            (!has_scaler() && !held->finite_loss_followed))) {
    raise(held);
  }
  if (auto& held = state_.repeated_evaluation; held && held->in_a_row >= kSeveralInARow)
    raise(held);
  for (auto& alarm : alarms()) alarm.details.was_last = window <= alarm.details.window + 1;
}

// Returns nothing while the collector has yet to write every earlier alarm.
std::optional<LossJudge::Held> LossJudge::hold(const LossReading& probe) {
  const auto all = alarms();
  const auto free = std::ranges::find_if(
      all, [](const journal::CaptureRequest& alarm) { return alarm.state == RequestState::kFree; });
  if (free == all.end()) return std::nullopt;
  const journal::Loss evaluated = loss_of(probe);
  state_.history.write_to(journal_,
                          probe.kind == LossReading::Kind::kEvaluatedLoss ? &evaluated : nullptr,
                          probe.batch.get());
  queue_.fence_copies(1);
  auto events = journal_.latest_events();
  events.first_window = std::max(events.first_window, probe.first_window);
  free->details = {
      .events = events,
      .at = time_now(),
      .subject = probe.kind == LossReading::Kind::kSkipped      ? Subject::kGradients
                 : probe.kind == LossReading::Kind::kStatistics ? Subject::kStatistics
                                                                : Subject::kLoss,
      .place = probe.place,
      .statistics = state_.spoiled ? state_.spoiled->place : journal::CaptureRequest::Place(),
      .value = probe.value,
      .window = probe.window,
      .thread = probe.thread};
  free->state = RequestState::kHeld;
  return Held{&*free, probe.kind, probe.frame, probe.step, probe.in_training};
}

void LossJudge::release(std::optional<Held>& held) {
  if (!held) return;
  held->alarm->state = RequestState::kFree;
  held.reset();
  journal_.free_unneeded();
}

void LossJudge::raise(std::optional<Held>& held) {
  if (!held) return;
  const Held raised = *held;
  held.reset();
  auto& details = raised.alarm->details;
  Reported& reported = state_.reported;
  debug_log("a value of window {} is not finite, and gets a capture", details.window);
  if (raised.kind == LossReading::Kind::kTrainedLoss ||
      raised.kind == LossReading::Kind::kSkipped) {
    if (state_.skipped_in_a_row > 1) details.skipped_steps = state_.skipped_in_a_row;
    state_.has_raised_in_training = reported.skipped_steps = true;
    reported.loss_frame = raised.frame;
    state_.step_of_nan_check = raised.step;
  } else {
    reported.evaluation = Reported::Evaluation::kUntilFinite;
  }
  reported.statistics |=
      details.statistics.op != 0 || raised.kind == LossReading::Kind::kStatistics;
  // What has spoiled one value may have spoiled all the others too.
  reported.everything = true;
  release(state_.suspect);
  release(state_.evaluation);
  release(state_.repeated_evaluation);
  state_.spoiled.reset();
  state_.has_raised = true;
  raised.alarm->state = RequestState::kRaised;
  on_alarm_();
  if (++reported.alarms == kMostAlarms)
    warn_once("16 values that were not finite have been captured, and no more will be");
}

void LossJudge::stop_watching() {
  state_.history.write_to(journal_, nullptr, nullptr);
  release(state_.suspect);
  release(state_.repeated_evaluation);
  decide_evaluation();
  state_.spoiled.reset();
  state_.has_stopped_watching = true;
}

void LossJudge::free_capture_requests(bool all) {
  if (all) state_.suspect = state_.evaluation = state_.repeated_evaluation = std::nullopt;
  for (auto& alarm : alarms()) {
    if (!all && alarm.state != RequestState::kWritten) continue;
    alarm.state = RequestState::kFree;
    journal_.free_unneeded();
  }
}

void LossJudge::reset(bool is_guarded) {
  Reported lasting = state_.reported;
  lasting.everything &= lasting.loss_frame.has_value();
  // A block may be too short to show whether a NaN lasts.
  if (lasting.evaluation == Reported::Evaluation::kUnlessLasting)
    lasting.evaluation = Reported::Evaluation::kNo;
  if (lasting.alarms > 0) reported_by_place_[state_.place] = lasting;
  state_ = {.is_guarded = is_guarded};
}

void LossJudge::enter_block(uint64_t place) {
  state_.place = place;
  if (const auto earlier = reported_by_place_.find(place); earlier != reported_by_place_.end())
    state_.reported = earlier->second;
}

}  // namespace torchrepro::recorder
