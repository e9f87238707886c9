#include "recorder/saver.h"

#include <algorithm>
#include <utility>

namespace torchrepro::recorder {
namespace {

// Whatever a step's length, so that a small model and its batch are saved whole.
constexpr int64_t kLeastBytes = 2 << 20;
constexpr int64_t kLeastLaunches = 40;

// Beyond that, a copy at 5 GB/s may take 0.4% of the step, and copies may add 5% to its launches.
constexpr double kBytesPerSecondOfStep = 20e6;
constexpr int64_t kJobOpsPerLaunch = 20;

constexpr int64_t kWitnessBytes = 32 << 20;

// Saving so few bytes of host memory costs no more than noting that they were left out.
constexpr int64_t kNegligible = 256;

Need need_of(Priority priority) {
  return priority == Priority::kWitness ? Need::kNormal : Need::kOptional;
}

// A strided copy on a device would allocate there.
journal::Region region_of(const c10::TensorImpl& tensor) {
  const auto geometry = geometry_of(tensor);
  return tensor.is_cpu() ? tight_region(geometry) : dense_region(extent(geometry));
}

bool is_weight(const c10::TensorImpl& impl) {
  if (!impl.requires_grad()) return false;
  using Handle = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  const at::TensorBase tensor(Handle::reclaim_copy(const_cast<c10::TensorImpl*>(&impl)));
  return (tensor.is_view() ? tensor._base() : tensor).is_leaf();
}

bool holds(const journal::Region& saved, const journal::Region& wanted) {
  return saved == wanted ||
         (saved.size() == saved.run && saved.begin <= wanted.begin && wanted.end() <= saved.end());
}

}  // namespace

void Saver::begin_window() {
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> length = now - std::exchange(window_began_, now);
  const auto earned = static_cast<int64_t>(length.count() * kBytesPerSecondOfStep);
  const int64_t bytes = std::min(std::max(earned, kLeastBytes), journal_.capacity() / 8);
  bytes_left_ = {std::min(kWitnessBytes, journal_.capacity() / 8), bytes, bytes};
  if (thrift_ == Thrift::kGenerous) {
    bytes_left_[static_cast<size_t>(Priority::kBatch)] = journal_.capacity() / 16;
    bytes_left_[static_cast<size_t>(Priority::kState)] = journal_.capacity() / 6;
  }
  refilled_ = false;
  const int64_t job_ops = queue_.job_ops() - std::exchange(job_ops_before_, queue_.job_ops());
  launch_limit_ = queue_.launches() + std::max(kLeastLaunches, job_ops / kJobOpsPerLaunch);
}

bool Saver::can_afford(int64_t size, bool on_host, Priority priority) const {
  if (on_host && size <= kNegligible) return true;
  if (size > journal_.room(need_of(priority))) return false;
  if (thrift_ == Thrift::kNone) return true;
  const bool may_launch =
      thrift_ != Thrift::kLean || priority != Priority::kState || queue_.launches() < launch_limit_;
  return size <= bytes_left_[static_cast<size_t>(priority)] && (on_host || may_launch);
}

void Saver::refill() {
  if (std::exchange(refilled_, true)) return;
  bytes_left_[static_cast<size_t>(Priority::kWitness)] = journal_.capacity() / 4;
  bytes_left_[static_cast<size_t>(Priority::kState)] = kLeastBytes;
  launch_limit_ = queue_.launches() + kLeastLaunches;
}

bool Saver::copy_from_host(const Tracked& tracked, const journal::Region& region, Need need) {
  for (int64_t done = 0; done < region.size();) {
    const auto space = journal_.reserve(journal::Kind::kPiece, 1, region.size() - done, need);
    if (space.empty()) return false;
    gather(region, tracked.data, done, space);
    journal_.commit();
    done += std::ssize(space);
  }
  return true;
}

bool Saver::save(uint64_t op, Tracked& tracked, const c10::TensorImpl& tensor, Priority priority) {
  const auto region = region_of(tensor);
  // FSDP shrinks a storage to nothing under its live tensors.
  if (region.size() == 0 || std::cmp_greater(region.end(), tracked.impl().nbytes())) return false;
  const bool shared = tracked.is_shared();
  if (!shared && holds(tracked.saved, region)) return true;

  const bool on_host = tensor.is_cpu();
  bool wanted = can_afford(region.size(), on_host, priority);
  const uint32_t stream = wanted && !on_host ? queue_.usable_stream(tensor.device()) : 0;
  wanted &= on_host || stream != 0;
  const bool derived = is_covered(tracked, tensor) || (tracked.derived && !shared);
  const auto kind = derived ? SnapshotKind::kDerived : SnapshotKind::kInput;
  const journal::Save record{
      op, tracked.version(), region, stream, kind, shared, !derived && is_weight(tensor)};
  if (!journal_.append(journal::Kind::kSave, std::as_bytes(std::span(&record, 1)))) return false;
  if (region.size() == region.run) tracked.covered.add({region.begin, region.end()});
  if (!wanted) return false;

  bytes_left_[static_cast<size_t>(priority)] -= region.size();
  const Need need = region.size() <= kNegligible ? Need::kNormal : need_of(priority);
  const bool copied = on_host
                          ? copy_from_host(tracked, region, need)
                          : queue_.copy(stream, tracked.data + region.begin, region.size(), need);
  if (copied) tracked.saved = region;
  return copied;
}

}  // namespace torchrepro::recorder
