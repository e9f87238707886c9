#include "recorder/loss_judge.h"

#include <algorithm>
#include <cmath>

#include "base/debug_log.h"
#include "recorder/exit_handlers.h"
#include "recorder/warning.h"

namespace torchrepro::recorder {
namespace {

using AlarmState = journal::Alarm::State;
using Subject = journal::Alarm::Subject;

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

journal::Loss loss_of(const Probe& probe) {
  return {.step = probe.step,
          .value = probe.value,
          .learning_rate = probe.learning_rate,
          .frame = probe.frame,
          .trained = probe.kind == Probe::Kind::kTrainedLoss};
}

}  // namespace

// The header's last alarm is the StepRequest's.
std::span<journal::Alarm> LossJudge::alarms() const {
  auto& all = journal_.header().alarms;
  return {all.data(), all.size() - 1};
}

bool LossJudge::wants(Probe::Kind kind) const {
  const Reported& reported = state_.reported;
  if (state_.has_given_way || reported.alarms >= kMostAlarms) return false;
  if (kind == Probe::Kind::kEvaluatedLoss)
    return !reported.everything && reported.evaluation != Reported::Evaluation::kYes;
  return kind != Probe::Kind::kStatistics || (!reported.everything && !reported.statistics);
}

void LossJudge::judge(const Probe& probe) {
  if (probe.kind == Probe::Kind::kTrainedLoss) decide_evaluation(/*was_replaced=*/false);
  if (!wants(probe.kind)) return;
  switch (probe.kind) {
    case Probe::Kind::kTrainedLoss: return judge_trained(probe);
    case Probe::Kind::kEvaluatedLoss: return judge_evaluated(probe);
    case Probe::Kind::kSkipped: return judge_skip(probe);
    case Probe::Kind::kScale: return judge_scale(probe.value);
    case Probe::Kind::kStatistics:
      if (!std::isfinite(probe.value) && !state_.spoiled) state_.spoiled = probe;
      break;
  }
}

void LossJudge::judge_trained(const Probe& probe) {
  auto& suspect = state_.suspect;
  Reported& reported = state_.reported;
  state_.history.add(loss_of(probe), probe.batch.get());
  const bool follows_suspect =
      suspect && suspect->kind == probe.kind && suspect->frame == probe.frame;
  if (std::isfinite(probe.value)) {
    reported.everything = false;
    if (reported.loss_frame == probe.frame) reported.loss_frame.reset();
    if (follows_suspect && (state_.has_scaler || state_.has_raised_in_training)) release(suspect);
    return;
  }
  if (reported.everything || reported.loss_frame == probe.frame ||
      (state_.is_guarded && !state_.has_scaler)) {
    return;
  }
  if (follows_suspect) ++suspect->in_a_row;
  if (!suspect || suspect->kind != probe.kind) {
    release(suspect);
    suspect = hold(probe);
  }
  // Skipping the step does not undo what it has done to the statistics.
  if (suspect && (suspect->alarm->details.statistics.op != 0 || suspect->in_a_row >= kManyInARow))
    raise(suspect);
}

void LossJudge::judge_evaluated(const Probe& probe) {
  auto& reported = state_.reported.evaluation;
  if (std::isfinite(probe.value)) reported = Reported::Evaluation::kNo;
  if (std::isfinite(probe.value) || reported != Reported::Evaluation::kNo) return;
  if (!state_.evaluation) state_.evaluation = hold(probe);
  if (!probe.may_be_replaced || state_.spoiled) raise(state_.evaluation);
}

void LossJudge::judge_skip(const Probe& probe) {
  auto& suspect = state_.suspect;
  Reported& reported = state_.reported;
  state_.skipped_in_a_row = probe.value != 0 ? state_.skipped_in_a_row + 1 : 0;
  reported.skipped_steps &= probe.value != 0;
  if (suspect && suspect->kind == Probe::Kind::kSkipped) release(suspect);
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
  if (state_.suspect && state_.suspect->kind == Probe::Kind::kSkipped && scale < kUselessScale)
    raise(state_.suspect);
}

uint64_t LossJudge::undecided_evaluation() const {
  return state_.evaluation ? state_.evaluation->alarm->details.place.op : 0;
}

void LossJudge::decide_evaluation(bool was_replaced) {
  was_replaced ? release(state_.evaluation) : raise(state_.evaluation);
}

void LossJudge::note_progress(uint64_t window, int64_t steps) {
  auto& suspect = state_.suspect;
  auto& evaluation = state_.evaluation;
  // A job shows whether it has a loss scaler only at its first step.
  if (suspect && !state_.has_scaler && !state_.has_raised_in_training &&
      (steps > 0 || window > suspect->alarm->details.window + kManyInARow)) {
    raise(suspect);
  }
  if (state_.spoiled && state_.spoiled->window < window) {
    auto statistics = hold(*std::exchange(state_.spoiled, std::nullopt));
    raise(statistics);
  }
  if (evaluation && window > evaluation->alarm->details.window + kMostWindowsUndecided)
    raise(evaluation);
}

void LossJudge::finish(uint64_t window) {
  note_progress(window + 1, INT64_MAX);
  raise(state_.evaluation);
  if (state_.suspect && (!state_.has_scaler || state_.suspect->in_a_row >= kSeveralInARow))
    raise(state_.suspect);
  for (auto& alarm : alarms()) alarm.details.was_last = window <= alarm.details.window + 1;
}

// Returns nothing while the harvester has yet to write every earlier alarm.
std::optional<LossJudge::Held> LossJudge::hold(const Probe& probe) {
  const auto all = alarms();
  const auto free = std::ranges::find_if(
      all, [](const journal::Alarm& alarm) { return alarm.state == AlarmState::kFree; });
  if (free == all.end()) return std::nullopt;
  const journal::Loss evaluated = loss_of(probe);
  state_.history.write_to(journal_,
                          probe.kind == Probe::Kind::kEvaluatedLoss ? &evaluated : nullptr,
                          probe.batch.get());
  queue_.mark_copies(1);
  auto events = journal_.latest_events();
  events.first_window = std::max(events.first_window, probe.first_window);
  free->details = {.events = events,
                   .at = time_now(),
                   .subject = probe.kind == Probe::Kind::kSkipped      ? Subject::kGradients
                              : probe.kind == Probe::Kind::kStatistics ? Subject::kStatistics
                                                                       : Subject::kLoss,
                   .place = probe.place,
                   .statistics = state_.spoiled ? state_.spoiled->place : journal::Alarm::Place(),
                   .value = probe.value,
                   .window = probe.window,
                   .thread = probe.thread};
  free->state = AlarmState::kHeld;
  return Held{&*free, probe.kind, probe.frame};
}

void LossJudge::release(std::optional<Held>& held) {
  if (!held) return;
  held->alarm->state = AlarmState::kFree;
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
  if (raised.kind == Probe::Kind::kTrainedLoss || raised.kind == Probe::Kind::kSkipped) {
    if (state_.skipped_in_a_row > 1) details.skipped_steps = state_.skipped_in_a_row;
    state_.has_raised_in_training = reported.skipped_steps = true;
    reported.loss_frame = raised.frame;
  } else {
    reported.evaluation = Reported::Evaluation::kYes;
  }
  if (details.statistics.op != 0 || raised.kind == Probe::Kind::kStatistics) {
    reported.statistics = true;
    reported.evaluation = Reported::Evaluation::kYes;  // An evaluation uses those statistics.
  }
  // What has spoiled one value may have spoiled all the others too.
  reported.everything = true;
  release(state_.suspect);
  release(state_.evaluation);
  state_.spoiled.reset();
  state_.has_raised = true;
  raised.alarm->state = AlarmState::kRaised;
  on_alarm_();
  if (++reported.alarms == kMostAlarms)
    warn_once("16 values that were not finite have been captured, and no more will be");
}

void LossJudge::give_way() {
  state_.history.write_to(journal_, nullptr, nullptr);
  release(state_.suspect);
  decide_evaluation(/*was_replaced=*/false);
  state_.spoiled.reset();
  state_.has_given_way = true;
}

void LossJudge::free_alarms(bool all) {
  if (all) state_.suspect = state_.evaluation = std::nullopt;
  for (auto& alarm : alarms()) {
    if (!all && alarm.state != AlarmState::kWritten) continue;
    alarm.state = AlarmState::kFree;
    journal_.free_unneeded();
  }
}

void LossJudge::reset(bool is_guarded) {
  Reported lasting = state_.reported;
  lasting.everything &= lasting.loss_frame.has_value();
  if (lasting.evaluation == Reported::Evaluation::kYes)
    lasting.evaluation = Reported::Evaluation::kUntilFinite;
  if (lasting.alarms > 0) reported_by_place_[state_.place] = lasting;
  state_ = {.is_guarded = is_guarded};
}

void LossJudge::enter_block(uint64_t place) {
  state_.place = place;
  if (const auto earlier = reported_by_place_.find(place); earlier != reported_by_place_.end())
    state_.reported = earlier->second;
}

}  // namespace torchrepro::recorder
