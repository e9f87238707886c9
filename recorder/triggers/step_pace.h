#pragma once

#include <chrono>
#include <optional>

namespace torchrepro::recorder {

// Measures how long a job's steps take, which bounds a pause. The Recording calls this class under
// the recording's lock.
class StepPace {
 public:
  using Clock = std::chrono::steady_clock;

  void begin_window(bool begins_step) {
    const auto now = Clock::now();
    last_window_began_ = std::exchange(window_began_, now);
    if (begins_step) last_step_ = now - std::exchange(step_began_, now);
  }

  // Returns the length of the last step. Before any step, the latest two windows count as a step.
  [[nodiscard]] Clock::duration step_length() const {
    return last_step_.value_or(Clock::now() - last_window_began_);
  }

 private:
  Clock::time_point step_began_ = Clock::now();
  Clock::time_point window_began_ = step_began_;
  Clock::time_point last_window_began_ = step_began_;
  std::optional<Clock::duration> last_step_;
};

}  // namespace torchrepro::recorder
