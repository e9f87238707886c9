#pragma once

#include "recorder/snapshots/operands.h"

namespace torchrepro::recorder {

// A job's latest losses, with their learning rates and samples, in a fixed amount of memory. The
// history goes into the journal only at a non-finite event. The LossJudge owns it, and it is called
// under the recording's lock.
class LossHistory {
 public:
  // Adds a loss. Its loader and samples are taken from `batch`, which may be null.
  void add(journal::Loss loss, const BatchSamples* batch);

  // Sets the learning rate of the latest losses, as far back as they belong to this step.
  void set_learning_rate(int64_t step, double rate);

  // Divides the losses since the last call by the scale that GradScaler gave them. Later losses are
  // assumed to have the same scale, until the next call.
  void set_scale(double scale);

  // Appends the history as a kLosses record. If `last` is not null, that loss ends the record.
  void write_to(Journal& journal, const journal::Loss* last, const BatchSamples* last_batch) const;

 private:
  struct Entry {
    journal::Loss loss;
    uint64_t first_sample;
  };

  [[nodiscard]] uint64_t oldest() const;

  // Two ring buffers, each with a count of all the items that were ever added.
  std::vector<Entry> entries_;
  std::vector<int64_t> samples_;
  uint64_t entry_count_ = 0;
  uint64_t sample_count_ = 0;

  // GradScaler's latest scale, and `entry_count_` when the scale was set.
  double scale_ = 1;
  uint64_t count_at_scale_ = 0;
};

}  // namespace torchrepro::recorder
