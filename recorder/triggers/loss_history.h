#pragma once

#include "recorder/snapshots/operands.h"

namespace torchrepro::recorder {

// A job's latest losses, with their learning rates and samples, in a fixed amount of memory. It
// goes into the journal only at an alarm. Called under the recording's lock.
class LossHistory {
 public:
  // `batch` may be null. The count of samples in `loss` is ignored.
  void add(journal::Loss loss, const BatchSamples* batch);

  // For the losses of this step, which are the latest.
  void set_learning_rate(int64_t step, double rate);

  // Says which scale GradScaler gave to the losses since the last call. Later ones are taken to
  // have it too, until the next.
  void set_scale(double scale);

  // As a record kLosses. `last` comes after the others, if it is given.
  void write_to(Journal& journal, const journal::Loss* last, const BatchSamples* its_batch) const;

 private:
  struct Entry {
    journal::Loss loss;
    uint64_t first_sample;
  };

  [[nodiscard]] uint64_t oldest() const;

  // Two rings, each with a count of all that was ever added.
  std::vector<Entry> entries_;
  std::vector<int64_t> samples_;
  uint64_t entry_count_ = 0;
  uint64_t sample_count_ = 0;

  double scale_ = 1;
  uint64_t count_at_scale_ = 0;
};

}  // namespace torchrepro::recorder
