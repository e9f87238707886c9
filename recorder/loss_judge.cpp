#include "recorder/loss_judge.h"

#include <cmath>

#include "base/debug_log.h"
#include "recorder/exit_handlers.h"

namespace torchrepro::recorder {
namespace {

using State = journal::Alarm::State;
using Subject = journal::Alarm::Subject;

// GradScaler skips a step now and then. So many in a row are no longer that.
constexpr int64_t kManyInARow = 8;
constexpr int64_t kSeveralInARow = 3;

// It halves its scale at each skip, and a sound job may need twenty of those at its start. Once it
// shrinks the gradients by this much, it is not the scale that makes them overflow.
constexpr double kUselessScale = 1.0 / 256;

journal::Loss loss_of(const Probe& probe) {
  return {.step = probe.step,
          .value = probe.value,
          .learning_rate = probe.learning_rate,
          .frame = probe.frame,
          .trained = probe.kind == Probe::Kind::kTrainedLoss};
}

}  // namespace

bool LossJudge::wants(Probe::Kind kind) const {
  const bool is_of_training =
      kind != Probe::Kind::kEvaluatedLoss && kind != Probe::Kind::kStatistics;
  return armed_ == Armed::kAll || (armed_ != Armed::kNothing && is_of_training);
}

void LossJudge::judge(const Probe& probe) {
  if (!wants(probe.kind)) return;
  const bool finite = std::isfinite(probe.value);
  switch (probe.kind) {
    case Probe::Kind::kTrainedLoss: return judge_trained(probe);
    case Probe::Kind::kScale: return judge_scale(probe.value);
    case Probe::Kind::kStatistics:
      if (!finite && !spoiled_) spoiled_ = probe;
      break;
    case Probe::Kind::kEvaluatedLoss:
      if (finite) break;
      hold(kEvaluationSlot, probe);
      raise(kEvaluationSlot);
      break;
    case Probe::Kind::kSkipped:
      skipped_in_a_row_ = probe.value != 0 ? skipped_in_a_row_ + 1 : 0;
      if (suspect_ && suspect_->kind == Probe::Kind::kSkipped) release_suspect();
      if (skipped_in_a_row_ < kManyInARow || suspect_ || probe.place.op == 0 ||
          armed_ == Armed::kAfterSoundStep) {
        break;
      }
      // The latest step is the one that the scale has the least part in.
      hold(kTrainingSlot, probe);
      suspect_ = {probe.kind, probe.frame, probe.window, skipped_in_a_row_};
      break;
  }
}

void LossJudge::judge_trained(const Probe& probe) {
  history_.add(loss_of(probe), probe.batch.get());
  const bool follows_suspect =
      suspect_ && suspect_->kind == probe.kind && suspect_->frame == probe.frame;
  if (std::isfinite(probe.value)) {
    if (armed_ == Armed::kAfterSoundStep) armed_ = Armed::kTraining;
    if (follows_suspect && has_scaler_) release_suspect();
    return;
  }
  if (armed_ == Armed::kAfterSoundStep || (is_guarded_ && !has_scaler_)) return;
  if (follows_suspect) ++suspect_->in_a_row;
  if (!suspect_ || suspect_->kind != probe.kind) {
    hold(kTrainingSlot, probe);
    suspect_ = {probe.kind, probe.frame, probe.window};
  }
  // Skipping the step does not undo what it has done to the statistics.
  if (alarm(kTrainingSlot).details.statistics.op != 0 || suspect_->in_a_row >= kManyInARow)
    raise(kTrainingSlot);
}

void LossJudge::judge_scale(double scale) {
  history_.set_scale(scale);
  if (suspect_ && suspect_->kind == Probe::Kind::kSkipped && scale < kUselessScale)
    raise(kTrainingSlot);
}

void LossJudge::note_progress(uint64_t window, int64_t steps) {
  // A job shows whether it has a GradScaler only at its first step.
  if (suspect_ && !has_scaler_ && (steps > 0 || window > suspect_->window + kManyInARow))
    raise(kTrainingSlot);
  if (spoiled_ && spoiled_->window < window) {
    hold(kEvaluationSlot, *std::exchange(spoiled_, std::nullopt));
    raise(kEvaluationSlot);
  }
}

void LossJudge::finish(uint64_t window) {
  note_progress(window + 1, INT64_MAX);
  if (suspect_ && suspect_->in_a_row >= kSeveralInARow) raise(kTrainingSlot);
  for (const Slot slot : {kEvaluationSlot, kTrainingSlot})
    alarm(slot).details.was_last = window <= alarm(slot).details.window + 1;
}

void LossJudge::hold(Slot slot, const Probe& probe) {
  const journal::Loss evaluated = loss_of(probe);
  history_.write_to(*journal_, probe.kind == Probe::Kind::kEvaluatedLoss ? &evaluated : nullptr,
                    probe.batch.get());
  queue_->mark_copies(1);
  auto events = journal_->latest_events();
  events.first_window = std::max(events.first_window, probe.first_window);
  alarm(slot).details = {.events = events,
                         .at = time_now(),
                         .subject = probe.kind == Probe::Kind::kSkipped      ? Subject::kGradients
                                    : probe.kind == Probe::Kind::kStatistics ? Subject::kStatistics
                                                                             : Subject::kLoss,
                         .place = probe.place,
                         .statistics = spoiled_ ? spoiled_->place : journal::Alarm::Place(),
                         .value = probe.value,
                         .window = probe.window,
                         .thread = probe.thread};
  alarm(slot).state = State::kHeld;
}

void LossJudge::release_suspect() {
  if (!std::exchange(suspect_, std::nullopt)) return;
  alarm(kTrainingSlot).state = State::kFree;
  journal_->free_unneeded();
}

void LossJudge::raise(Slot slot) {
  debug_log("a value of window {} is not finite, and gets a capture", alarm(slot).details.window);
  if (slot == kTrainingSlot) {
    if (skipped_in_a_row_ > 1) alarm(slot).details.skipped_steps = skipped_in_a_row_;
    suspect_.reset();
  }
  // What has spoiled an evaluation may have spoiled the training too.
  release_suspect();
  spoiled_.reset();
  armed_ = slot == kTrainingSlot ? Armed::kNothing : Armed::kAfterSoundStep;
  has_raised_ = true;
  alarm(slot).state = State::kRaised;
  on_alarm_();
}

void LossJudge::give_way() {
  history_.write_to(*journal_, nullptr, nullptr);
  release_suspect();
  spoiled_.reset();
  armed_ = Armed::kNothing;
}

void LossJudge::free_alarms(bool all) {
  if (all) suspect_.reset();
  for (const Slot slot : {kEvaluationSlot, kTrainingSlot}) {
    if (!all && alarm(slot).state != State::kWritten) continue;
    alarm(slot).state = State::kFree;
    journal_->free_unneeded();
  }
}

}  // namespace torchrepro::recorder
