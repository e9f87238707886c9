#include "recorder/triggers/step_request.h"

#include "base/assertion.h"
#include "recorder/journal/exit_handlers.h"
#include "recorder/journal/warning.h"

namespace torchrepro::recorder {
namespace {

using journal::CaptureRequest;

// A loop with no optimizer never ends its step, so this many batches count as one step.
constexpr int kMostBatches = 64;

// A capture_step() under a condition that stays true must not fill the disk.
constexpr int kMostSteps = 16;

}  // namespace

void StepRequest::restart(int64_t memory, int64_t steps) {
  slot().state = CaptureRequest::State::kFree;
  journal_.header().step_saving.is_under_way = false;
  state_ = {.memory = memory, .steps = steps, .step_began = windows_.last()};
}

void StepRequest::request(std::optional<int64_t> step) {
  if (is_saving() || (step && *step < state_.steps)) return;
  if (state_.saved == kMostSteps)
    return warn_once("16 steps have been saved on request, and no more will be");
  state_.named_step = step.has_value();
  const bool is_whole = windows_.current() != 0 && !state_.lacks_bytes &&
                        saver_.totals().left_out == 0 &&
                        state_.step_began >= journal_.header().first_window;
  if (step.value_or(state_.steps) == state_.steps && is_whole &&
      slot().state == CaptureRequest::State::kFree) {
    return begin_saving(state_.step_began);
  }
  if (step) {
    state_.wanted = step;
  } else if (!state_.asked_in) {
    state_.asked_in = windows_.last();
  }
}

void StepRequest::begin_saving(uint64_t first_window) {
  assert_that(!is_saving(), "only one step is saved at a time");
  assert_that(first_window <= windows_.last(), "the requested step has begun");
  state_.default_mode = saver_.mode();
  state_.first_window = first_window;
  state_.batches = 0;
  state_.asked_in.reset();
  if (state_.wanted <= state_.steps) state_.wanted.reset();
  saver_.set_mode(BudgetMode::kUnlimited);
  auto& saving = journal_.header().step_saving;
  saving.saved_bytes = 0;
  saving.expected_bytes = state_.bytes_of_last_step;
  saving.is_under_way = true;
  wake_collector_();
  const int64_t capacity = journal_.capacity();
  if (state_.memory > capacity && journal_.descriptor() >= 0 &&
      Journal::segment_size_for(state_.memory) == std::ssize(journal_.open_segment())) {
    state_.usual_capacity = capacity + std::ssize(journal_.open_segment());
    journal_.set_capacity(state_.memory);
  }
}

bool StepRequest::takes_batch() { return is_saving() && ++state_.batches < kMostBatches; }

void StepRequest::end_window(int64_t steps, uint64_t completed) {
  if (is_saving()) {
    assert_that(saver_.mode() == BudgetMode::kUnlimited, "a requested step has no budget");
    saver_.set_mode(*std::exchange(state_.default_mode, std::nullopt));
    auto events = journal_.latest_events();
    events.first_window = std::max(events.first_window, state_.first_window);
    slot().details = {.events = events,
                      .at = time_now(),
                      .subject = CaptureRequest::Subject::kStep,
                      .window = windows_.last(),
                      .thread = current_thread(),
                      .is_cut_short = std::exchange(state_.is_cut_short, false)};
    slot().state = CaptureRequest::State::kHeld;
    journal_.header().step_saving.is_under_way = false;
    ++state_.saved;
  }
  if (completed >= slot().details.window) notify_collector();
  // The journal shrinks only after the step's windows have been dropped, since its usual size would
  // not hold them.
  if (slot().state == CaptureRequest::State::kWritten &&
      journal_.header().first_window > slot().details.window) {
    free_slot();
  }
  state_.lacks_bytes |= saver_.totals().left_out > 0;
  state_.bytes_of_step += saver_.totals().saved + saver_.totals().left_out;
  if (std::exchange(state_.steps, steps) != steps) {
    state_.bytes_of_last_step = std::exchange(state_.bytes_of_step, 0);
    state_.step_began = windows_.last() + 1;
    state_.lacks_bytes = false;
  }
}

void StepRequest::free_slot() {
  slot().state = CaptureRequest::State::kFree;
  journal_.free_unneeded();
  if (state_.usual_capacity == 0) return;
  journal_.set_capacity(std::exchange(state_.usual_capacity, 0));
  journal_.release_free_pages();
}

void StepRequest::begin_window(journal::Cut reason) {
  const bool begins_step = windows_.last() == state_.step_began;
  const bool begins_inference =
      reason == journal::Cut::kBatch && state_.steps == 0 && !state_.ran_backward;
  const bool is_due = (state_.wanted && *state_.wanted <= state_.steps && begins_step) ||
                      (state_.asked_in && (begins_step || begins_inference ||
                                           windows_.last() > *state_.asked_in + kMostBatches));
  if (is_due && slot().state == CaptureRequest::State::kFree) begin_saving(windows_.last());
}

void StepRequest::warn_if_never_begun(bool step_has_ops) const {
  // `record` itself reports a numbered step that never came.
  if (is_saving() ? !step_has_ops && !state_.named_step : state_.asked_in.has_value()) {
    warn_once(
        "the last capture_step() saved nothing: no step followed it. Call it earlier, or record "
        "with --at-step N (0 for a job with no optimizer)");
  }
}

void StepRequest::notify_collector() {
  if (!awaits_device()) return;
  slot().state = CaptureRequest::State::kRaised;
  wake_collector_();
}

}  // namespace torchrepro::recorder
