#pragma once

#include <chrono>

#include "recorder/encoding/encoder.h"
#include "recorder/journal/device_queue.h"
#include "recorder/snapshots/batched_copier.h"
#include "recorder/snapshots/budget.h"
#include "recorder/snapshots/model_sizes.h"
#include "recorder/snapshots/save_decision.h"

namespace torchrepro::recorder {

// How the op that reads a tensor uses it.
struct Reader {
  bool in_update = false;   // The op is part of a backward pass or of an optimizer.
  bool overwrites = false;  // The op also writes to the tensor.
  bool as_weight = false;   // The op takes the tensor as its `weight`, or may multiply matrices.
  bool has_raised = false;
};

// Copies tensor bytes into the journal while the window's budgets last. The Saver also records what
// it leaves out, so that the collector can request those bytes if the process is still alive after
// its failure. It is called under the recording's lock, on the thread that runs the op.
class Saver {
 public:
  Saver(Journal& journal, DeviceQueue& queue, const StorageTable& storages, Encoder& encoder,
        BudgetMode budget_mode)
      : journal_(journal),
        queue_(queue),
        storages_(storages),
        encoder_(encoder),
        budget_mode_(budget_mode),
        budget_(journal.capacity(), budget_mode),
        copier_(journal, queue, budget_, models_) {}

  [[nodiscard]] BatchedCopier& copier() { return copier_; }

  void begin_window();

  // The tensor bytes that the open window has saved and has left out.
  struct Totals {
    int64_t saved = 0;
    int64_t left_out = 0;
  };
  [[nodiscard]] Totals totals() const { return totals_; }

  // Starts over with a new Budget, which knows nothing of the earlier steps' lengths.
  void restart(BudgetMode budget_mode) {
    budget_mode_ = budget_mode;
    budget_ = Budget(journal_.capacity(), budget_mode);
  }

  [[nodiscard]] BudgetMode mode() const { return budget_mode_; }
  void set_mode(BudgetMode budget_mode) { budget_.set_mode(budget_mode_ = budget_mode); }

  // See Budget::refill.
  void refill() { budget_.refill(launch_counts()); }

  // Saves a tensor that an op reads. Returns whether the journal will hold the tensor's present
  // bytes.
  bool save(uint64_t op, const Use& use, Priority priority, Reader reader = {});

  // Saves the float32 scalar that `item()` has returned as that op's input, which costs no launch.
  void save_item(const journal::Save& record, float value);

  // Call this for each op of an optimizer.
  [[nodiscard]] bool runs_large_model() const { return models_.runs_large_model(); }
  void note_optimizer() { models_.note_optimizer(); }

  // Copies the first elements of a contiguous device tensor, for the recorder itself to read.
  // Returns the copy's destination, or an empty span. The budget applies only if the copy is not
  // `needed`.
  std::span<const std::byte> copy_for_reading(uint64_t op, const Use& use, bool needed);

  // Saves the extreme values, with their positions, of a checked operand on a device that is too
  // large to save whole.
  void save_extremes(uint64_t op, const Tracked& tracked, const c10::TensorImpl& tensor,
                     Priority priority);

  // Saves a checked operand on the host that a device may not have finished filling.
  void save_unverified(uint64_t op, const Use& use);

 private:
  [[nodiscard]] LaunchCounts launch_counts() const { return {queue_.job_ops(), queue_.launches()}; }
  [[nodiscard]] bool can_afford(const Cost& cost) const;
  void measure(Tracked& tracked, const journal::StridedBytes& strided, TensorRole role);
  void publish_progress(int64_t bytes);
  bool carry_out(journal::Save& record, const Use& use, SaveFacts facts, const Cost& cost);
  bool copy_from_host(const Tracked& tracked, const journal::StridedBytes& strided, Need need);

  Journal& journal_;
  DeviceQueue& queue_;
  const StorageTable& storages_;
  Encoder& encoder_;
  BudgetMode budget_mode_;
  Budget budget_;
  ModelSizes models_;
  BatchedCopier copier_;
  RecordBuffer buffer_;

  // The open window.
  Totals totals_;
  std::chrono::steady_clock::time_point window_began_ = std::chrono::steady_clock::now();
};

}  // namespace torchrepro::recorder
