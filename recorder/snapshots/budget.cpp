#include "recorder/snapshots/budget.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace torchrepro::recorder {
namespace {

// Budgets follow the median of this many windows, so one pause for a checkpoint does not move them.
constexpr size_t kWindowsRemembered = 5;

// A step of any length may copy this much, so that a small model and its batch are saved whole.
constexpr int64_t kLeastBytes = 2 << 20;
// A longer step earns bytes at this rate. At 5 GB/s, the copies take 0.4% of the step.
constexpr double kBytesPerSecondOfStep = 20e6;

constexpr int64_t kLeastOperandBytes = 4 << 20;
constexpr int64_t kMostOperandBytes = 32 << 20;
constexpr double kOperandBytesPerSecondOfStep = 200e6;

constexpr int64_t kLeastLaunches = 7;
constexpr int64_t kJobOpsPerLaunch = 25;

// Checked operands that a replay cannot compute get these extra launches, as a diagnosis needs
// them.
constexpr int64_t kLeastOperandLaunches = 64;
constexpr int64_t kJobOpsPerOperandLaunch = 4;

// The first windows get extra launches, because weights and optimizer state are copied one by one
// until they are on the BatchedCopier's list.
constexpr int64_t kWarmUpWindows = 3;
constexpr int64_t kWarmUpLaunches = 96;
constexpr int64_t kMostOneOffLaunches = 256;
constexpr int64_t kMostOneOffBufferLaunches = 1024;

constexpr int64_t kRefillLaunches = 48;

template <typename Range, typename Field>
auto lower_median(const Range& range, Field field) {
  std::array<std::remove_cvref_t<decltype(range.front().*field)>, kWindowsRemembered> values{};
  const auto end = std::ranges::transform(range, values.begin(), field).out;
  const auto middle = values.begin() + (range.size() - 1) / 2;
  std::nth_element(values.begin(), middle, end);
  return *middle;
}

}  // namespace

void Budget::begin_window(Seconds last_length, LaunchCounts now) {
  const int64_t last_ops = now.job_ops - at_start_.job_ops;
  past_.push_back({last_length, last_ops});
  if (past_.size() > kWindowsRemembered) past_.pop_front();
  device_windows_ += last_ops > 0 ? 1 : 0;
  last_ = launches_so_far(now);

  at_start_ = now;
  spent_ = {};
  refilled_ = false;
  usual_ops_ = lower_median(past_, &Past::job_ops);
  extra_launches_ = device_windows_ < kWarmUpWindows ? kWarmUpLaunches : 0;

  const auto earned = [seconds = lower_median(past_, &Past::length).count()](double rate) {
    return static_cast<int64_t>(seconds * rate);
  };
  const int64_t most_operand_bytes = std::min(kMostOperandBytes, capacity_ / 8);
  if (budget_mode_ != BudgetMode::kDefault) {
    bytes_left_ = {most_operand_bytes, most_operand_bytes, capacity_ / 16, capacity_ / 6,
                   capacity_ / 16};
    step_bytes_ = kLeastBytes;
    return;
  }
  const int64_t operand_bytes = std::max(earned(kOperandBytesPerSecondOfStep), kLeastOperandBytes);
  const int64_t batch_bytes = std::max(earned(kBytesPerSecondOfStep), kLeastBytes);
  // A job's first steps are slow, and do not predict the length of later ones.
  const bool timed = past_.size() == kWindowsRemembered;
  const int64_t step_bytes = std::min(timed ? batch_bytes : kLeastBytes, capacity_ / 8);
  // A slight fall is ignored, or else a model near the limit would be small and large by turns.
  if (step_bytes > step_bytes_ || step_bytes < step_bytes_ * 3 / 4) step_bytes_ = step_bytes;
  // State gets a quarter more than a batched copy may take, for the step's other reads.
  bytes_left_ = {most_operand_bytes,
                 timed ? std::min(operand_bytes, most_operand_bytes) : most_operand_bytes,
                 std::min(batch_bytes, capacity_ / 8), step_bytes_ + step_bytes_ / 4, step_bytes_};
}

void Budget::refill(LaunchCounts now) {
  if (std::exchange(refilled_, true)) return;
  bytes_left_[kHostOperandBytes] = bytes_left_[kDeviceOperandBytes] = capacity_ / 4;
  bytes_left_[kStateBytes] = kLeastBytes;
  extra_launches_ = now.launches - at_start_.launches + kRefillLaunches;
  last_ = {};
}

Budget::Pool Budget::pool_of(const Cost& cost) {
  if (cost.is_buffer) return kBufferBytes;
  if (cost.priority == Priority::kBatch) return kBatchBytes;
  if (cost.priority >= Priority::kState) return kStateBytes;
  return cost.launches == 0 ? kHostOperandBytes : kDeviceOperandBytes;
}

Budget::Launches Budget::launches_so_far(LaunchCounts now) const {
  Launches all = spent_;
  all[0] = now.launches - at_start_.launches - std::reduce(spent_.begin(), spent_.end());
  return all;
}

bool Budget::has_launches_for(const Cost& cost, LaunchCounts now) const {
  const int64_t ops = std::max(usual_ops_, now.job_ops - at_start_.job_ops);
  int64_t limit = kLeastLaunches + ops / kJobOpsPerLaunch + extra_launches_;
  auto due = launches_so_far(now);
  if (cost.priority <= Priority::kBatch) {
    limit += kLeastOperandLaunches + ops / kJobOpsPerOperandLaunch;
  } else {
    // Reserves for each higher priority as many launches as it used in the last window.
    for (size_t above = 0; above < static_cast<size_t>(cost.priority); ++above)
      due[above] = std::max(due[above], last_[above]);
  }
  return std::reduce(due.begin(), due.end()) + cost.launches <= limit;
}

bool Budget::allows(const Cost& cost, LaunchCounts now) const {
  if (budget_mode_ == BudgetMode::kUnlimited) return true;
  if (cost.bytes > bytes_left_[pool_of(cost)]) return false;
  const bool has_one_off = cost.is_buffer ? one_off_buffer_launches_ < kMostOneOffBufferLaunches
                                          : one_off_launches_ < kMostOneOffLaunches;
  return cost.launches == 0 || budget_mode_ != BudgetMode::kDefault ||
         has_launches_for(cost, now) || (cost.one_off && has_one_off);
}

void Budget::spend(const Cost& cost, LaunchCounts now) {
  bytes_left_[pool_of(cost)] -= cost.bytes;
  if (cost.one_off && !has_launches_for(cost, now))
    (cost.is_buffer ? one_off_buffer_launches_ : one_off_launches_) += cost.launches;
  if (cost.priority > Priority::kBatch) spent_[static_cast<size_t>(cost.priority)] += cost.launches;
}

int64_t Budget::bytes_to_batch(bool of_buffers) const {
  return std::min(bytes_left_[of_buffers ? kBufferBytes : kStateBytes], most_weight_bytes());
}

}  // namespace torchrepro::recorder
