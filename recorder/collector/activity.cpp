#include "recorder/collector/activity.h"

#include <algorithm>

namespace torchrepro::collector {
namespace {

constexpr int64_t kShortestUnusualPause = 10 * kSecond;

// A longer gap between two observations does not count in full as idle time, because Ctrl-Z may
// have stopped both the job and the collector.
constexpr int64_t kLongestObservationGap = 2 * kSecond;

// Pauses in the first steps are ignored, because their causes, such as compiling, do not recur.
constexpr int64_t kWarmUpSteps = 2;

}  // namespace

void Activity::observe(const JournalReader& journal, int64_t now) {
  const int64_t earlier = std::exchange(observed_at_, now);
  const uint64_t progress = journal.progress();
  if (std::exchange(progress_, progress) == progress && earlier != 0) {
    idle_time_ += std::clamp<int64_t>(now - earlier, 0, kLongestObservationGap);
    return;
  }
  if (steps_ >= kWarmUpSteps) longest_pause_ = std::max(longest_pause_, idle_time_);
  steps_ = journal.header().steps;
  idle_time_ = 0;
}

bool Activity::is_unusual_pause() const {
  return idle_time_ >= std::max(kShortestUnusualPause, longest_pause_ + longest_pause_ / 2);
}

}  // namespace torchrepro::collector
