#pragma once

#include <cstdint>

#include "recorder/collector/journal_reader.h"

namespace torchrepro::collector {

// Times in the collector are nanoseconds.
constexpr int64_t kSecond = 1'000'000'000;

// Measures for how long a recorded process has run no op. The Collector observes each journal a few
// times a second, so the recorded process never has to read a clock.
class Activity {
 public:
  void observe(const JournalReader& journal, int64_t now);

  // Returns for how long the journal had been unchanged at the last observation.
  [[nodiscard]] int64_t idle_time() const { return idle_time_; }

  // Returns the longest pause that the training has resumed from.
  [[nodiscard]] int64_t longest_pause() const { return longest_pause_; }

  // Returns whether the current pause is long, and much longer than any pause that the training has
  // resumed from, such as a pause for a checkpoint.
  [[nodiscard]] bool is_unusual_pause() const;

 private:
  uint64_t progress_ = 0;
  int64_t observed_at_ = 0;
  int64_t idle_time_ = 0;
  int64_t steps_ = 0;
  int64_t longest_pause_ = 0;
};

}  // namespace torchrepro::collector
