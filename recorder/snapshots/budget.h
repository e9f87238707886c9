#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>

// Limits the recorder's overhead. The Saver and the BatchedCopier ask the Budget before they copy,
// and report what they spend. They do so under the recording's lock.
namespace torchrepro::recorder {

enum class BudgetMode : uint8_t {
  kDefault,    // Budgets follow the step's length, so that recording can stay on.
  kNanCheck,   // `--nan`: the largest budgets that let the journal hold two steps.
  kUnlimited,  // Only the journal's size limits what is saved.
};

// The reason for a copy, the most important first.
enum class Priority : uint8_t {
  kCheckedOperand,
  kBatch,
  kCrossCheck,  // A checked operand that a replay can compute from what has been saved.
  kState,
  kRandom,  // Random results. Only a replay on the CPU cannot draw them again.
};

// What one copy costs.
struct Cost {
  Priority priority;
  int64_t bytes;
  int64_t launches = 0;  // 0 for a copy from host memory.
  // Later steps will get these bytes from a batched copy, with no extra launch.
  bool one_off = false;
  // The bytes are a small buffer that the step overwrites. Such buffers have their own bytes and
  // one-off launches, so that weights cannot crowd them out.
  bool is_buffer = false;
};

// The totals of the work that has been queued on devices so far.
struct LaunchCounts {
  int64_t job_ops = 0;
  int64_t launches = 0;  // The recorder's own launches and copies.
};

// Decides what the recorder may copy in one window. Bytes are limited because a stream runs its
// work in order, so a copy delays the job. Launches are limited because each launch costs the host
// some microseconds, however little it moves.
class Budget {
 public:
  using Seconds = std::chrono::duration<double>;

  Budget(int64_t journal_capacity, BudgetMode budget_mode)
      : capacity_(journal_capacity), budget_mode_(budget_mode) {}

  void set_mode(BudgetMode budget_mode) { budget_mode_ = budget_mode; }

  // Sets the new window's budgets from the last few windows. `last_length` is the latest duration.
  void begin_window(Seconds last_length, LaunchCounts now);

  // Replenishes the budgets for the inputs of an op that has raised, at most once in each window.
  void refill(LaunchCounts now);

  [[nodiscard]] bool allows(const Cost& cost, LaunchCounts now) const;
  void spend(const Cost& cost, LaunchCounts now);

  // Returns the most bytes of weights that a small model has.
  [[nodiscard]] int64_t most_weight_bytes() const {
    return budget_mode_ == BudgetMode::kUnlimited ? INT64_MAX : step_bytes_;
  }

  // Returns the bytes that a batched copy may take, of overwritten buffers or of other state.
  [[nodiscard]] int64_t bytes_to_batch(bool of_buffers) const;

 private:
  enum Pool : uint8_t {
    kHostOperandBytes,
    kDeviceOperandBytes,
    kBatchBytes,
    kStateBytes,
    kBufferBytes
  };

  // The launches of one window, indexed by Priority. The launches for batches and fences, and those
  // of a window's first batched copy, count under kCheckedOperand.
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

  // The earlier windows.
  std::deque<Past> past_;
  int64_t device_windows_ = 0;
  int64_t one_off_launches_ = 0;
  int64_t one_off_buffer_launches_ = 0;
  Launches last_{};

  // The open window.
  LaunchCounts at_start_;
  int64_t usual_ops_ = 0;
  int64_t step_bytes_ = 0;
  std::array<int64_t, 5> bytes_left_{};
  Launches spent_{};  // Leaves out the launches that count under kCheckedOperand.
  int64_t extra_launches_ = 0;
  bool refilled_ = false;
};

}  // namespace torchrepro::recorder
