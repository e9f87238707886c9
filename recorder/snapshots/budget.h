#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>

// Limits the recorder's overhead. The Saver and the BatchedCopier ask before they copy, and report
// what they spend, under the recording's lock.
namespace torchrepro::recorder {

enum class BudgetMode : uint8_t {
  kDefault,    // Budgets that follow the step's length, so that recording can stay on.
  kNanCheck,   // For `--nan`: as much as lets the journal hold two steps.
  kUnlimited,  // Only the size of the journal limits it.
};

// Why bytes are wanted, most important first.
enum class Priority : uint8_t {
  kCheckedOperand,
  kBatch,
  kCrossCheck,  // A witness that replay can compute from what has been saved.
  kState,
  kRandom,  // Random results, which only a replay on the CPU cannot draw again.
};

// What one copy costs.
struct Cost {
  Priority priority;
  int64_t bytes;
  int64_t launches = 0;  // 0 for a copy from host memory.
  bool one_off = false;  // Later steps will get these bytes from a gather, with no extra launch.
};

// All that has been queued on devices so far.
struct LaunchCounts {
  int64_t job_ops = 0;
  int64_t launches = 0;  // The recorder's own launches and copies.
};

// What the recorder may copy in one window. Copied bytes delay the device, since a stream runs its
// work in order, and each launch costs the host some microseconds however little it moves.
class Budget {
 public:
  using Seconds = std::chrono::duration<double>;

  Budget(int64_t journal_capacity, BudgetMode budget_mode)
      : capacity_(journal_capacity), budget_mode_(budget_mode) {}

  void set_mode(BudgetMode budget_mode) { budget_mode_ = budget_mode; }

  // Sets the budgets from the last few windows, of which the latest took this long.
  void begin_window(Seconds last_length, LaunchCounts now);

  // Replenishes the budgets for an op that has raised. It works only once in each window.
  void refill(LaunchCounts now);

  [[nodiscard]] bool allows(const Cost& cost, LaunchCounts now) const;
  void spend(const Cost& cost, LaunchCounts now);

  [[nodiscard]] int64_t state_bytes_left() const { return bytes_left_[kStateBytes]; }

  // A gather is charged before the step's other reads are known, so this keeps back some of the
  // budget for them.
  void spend_on_batched_copy(int64_t bytes);

 private:
  enum Pool : uint8_t { kHostOperandBytes, kDeviceOperandBytes, kBatchBytes, kStateBytes };

  // The launches of one window, by Priority. Batches, gathers and marks count as witnesses.
  using Launches = std::array<int64_t, 5>;

  struct Past {
    Seconds length;
    int64_t job_ops;
  };

  static Pool pool_of(const Cost& cost);
  [[nodiscard]] Launches launches_so_far(LaunchCounts now) const;
  [[nodiscard]] bool has_launches_for(const Cost& cost, LaunchCounts now) const;

  int64_t capacity_;
  BudgetMode budget_mode_;
  std::deque<Past> past_;
  int64_t device_windows_ = 0;
  int64_t one_off_launches_ = 0;
  Launches last_{};

  // About the open window.
  LaunchCounts at_start_;
  int64_t usual_ops_ = 0;
  int64_t step_bytes_ = 0;
  std::array<int64_t, 4> bytes_left_{};
  Launches spent_{};  // Except those that count as witnesses.
  int64_t extra_launches_ = 0;
  bool refilled_ = false;
};

}  // namespace torchrepro::recorder
