#pragma once

#include "formats/cause.h"
#include "recorder/encoding/storage_table.h"

namespace torchrepro::recorder {

// Notices a job whose backward passes and optimizer steps change no weight. A flat loss or a
// learning rate of 0 is no evidence. The Recording calls the watch under the recording's lock.
class LearningWatch {
 public:
  // One of an optimizer's weights.
  struct Weight {
    const c10::StorageImpl* storage = nullptr;
    bool is_trainable = false;
  };

  void note_backward() { has_run_backward_ = true; }

  // Notes a sign of learning: a gradient that an optimizer holds, or a write to a weight.
  void note_update() {
    has_run_backward_ = false;
    idle_steps_ = 0;
  }

  // Returns whether a backward pass has run, and no sign of learning has followed yet.
  [[nodiscard]] bool is_step_idle() const { return has_run_backward_ && !is_stopped_; }

  // Returns whether add_idle_step would now return its finding.
  [[nodiscard]] bool is_last_idle_step() const { return idle_steps_ + 1 == kIdleStepsForFinding; }

  // Returns the serial number of the last op before the end of the first idle step.
  [[nodiscard]] uint64_t first_idle_serial() const { return first_idle_serial_; }

  void stop() { is_stopped_ = true; }

  // Counts an idle step. Returns the finding once, when enough idle steps have run in a row.
  // `first_window` is the oldest window whose reads count as uses of a weight.
  std::optional<NoLearning> add_idle_step(std::span<const Weight> weights, StorageTable& storages,
                                          uint64_t first_window, uint64_t serial);

  [[nodiscard]] bool has_reported() const { return has_reported_; }

 private:
  static constexpr int64_t kIdleStepsForFinding = 10;

  bool is_stopped_ = false;
  bool has_run_backward_ = false;
  bool has_reported_ = false;
  int64_t idle_steps_ = 0;
  uint64_t first_idle_serial_ = 0;
};

}  // namespace torchrepro::recorder
