#pragma once

#include <cstdint>

#include "recorder/collector/journal_reader.h"

namespace torchrepro::collector {

// Times in the collector are nanoseconds.
constexpr int64_t kSecond = 1'000'000'000;

// Tells from outside for how long a recorded process has run no op. The Collector looks at each
// journal a few times a second, so the process itself never reads a clock.
class Activity {
 public:
  void observe(const JournalReader& journal, int64_t now);

  // The time for which the journal has not changed, as of the last look.
  [[nodiscard]] int64_t idle_time() const { return idle_time_; }

  // Whether the present pause is long, and much longer than any that the training has resumed from,
  // such as one for a checkpoint.
  [[nodiscard]] bool is_unusual_pause() const;

 private:
  uint64_t progress_ = 0;
  int64_t observed_at_ = 0;
  int64_t idle_time_ = 0;
  int64_t steps_ = 0;
  int64_t longest_pause_ = 0;
};

}  // namespace torchrepro::collector
