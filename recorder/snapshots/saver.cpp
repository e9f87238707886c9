#include "recorder/snapshots/saver.h"

#include <algorithm>
#include <utility>

#include "base/assertion.h"
#include "pytorch/device/extremes.h"
#include "recorder/snapshots/weights.h"

namespace torchrepro::recorder {
namespace {

// Saving this many bytes of host memory costs no more than noting that they were left out.
constexpr int64_t kNegligible = 256;

// Up to this size, the whole storage is copied: that costs no more than copying one view, and
// serves all views.
constexpr int64_t kSmallStorage = 32 << 10;

// `--nan` defers saves only beyond this many bytes, so a small model needs no reads after the
// failure.
constexpr int64_t kMostNotDeferred = 2 << 20;

constexpr size_t kMostBytesOfReading = 8 << 10;

Need need_of(Priority priority) {
  const bool is_checked_operand =
      priority == Priority::kCheckedOperand || priority == Priority::kCrossCheck;
  return is_checked_operand ? Need::kNormal : Need::kOptional;
}

// Returns the bytes to save for a tensor. On a device these include the gaps, because a strided
// copy would allocate device memory.
journal::StridedBytes bytes_of(const Use& use) {
  const c10::TensorImpl& tensor = *use.tensor;
  return tensor.is_cpu() && !tensor.is_contiguous() ? tight_bytes(geometry_of(tensor))
                                                    : dense_bytes(use.bytes);
}

bool holds(const journal::StridedBytes& saved, const journal::StridedBytes& wanted) {
  return saved == wanted ||
         (saved.size() == saved.run && saved.begin <= wanted.begin && wanted.end() <= saved.end());
}

journal::StridedBytes whole_of(const Tracked& tracked) {
  return dense_bytes({0, static_cast<int64_t>(tracked.impl().nbytes())});
}

bool is_batched(const Tracked& tracked, const journal::StridedBytes& strided) {
  const auto& [copy_id, at, size, writes] = tracked.batched;
  return copy_id != 0 && writes == tracked.writes && strided.end() <= size;
}

}  // namespace

void Saver::begin_window() {
  const auto now = std::chrono::steady_clock::now();
  budget_.begin_window(now - std::exchange(window_began_, now), launch_counts());
  copier_.begin_window();
  totals_ = {};
  not_deferred_ = 0;
}

bool Saver::can_afford(const Cost& cost) const {
  if (cost.launches == 0 && cost.bytes <= kNegligible) return true;
  return cost.bytes <= journal_.room(need_of(cost.priority)) &&
         budget_.allows(cost, launch_counts());
}

bool Saver::copy_from_host(const Tracked& tracked, const journal::StridedBytes& strided,
                           Need need) {
  for (int64_t done = 0; done < strided.size();) {
    const auto space = journal_.reserve(journal::Kind::kPiece, 1, strided.size() - done, need);
    if (space.empty()) return false;
    copy_strided(strided, tracked.data, done, space);
    journal_.commit();
    done += std::ssize(space);
  }
  return true;
}

// Defers a save if it is worth deferring, and returns whether it did. `--nan` stops the job before
// its optimizer runs, so the weights of the stopped step can still be read from the process.
bool Saver::defer(Tracked& tracked, const journal::StridedBytes& strided, Deferred as) {
  if (strided.size() != strided.run || strided.size() <= kNegligible) return false;
  if (not_deferred_ + strided.size() <= kMostNotDeferred) {
    not_deferred_ += strided.size();
    return false;
  }
  tracked.deferred = as;
  return true;
}

void Saver::back_up(Tracked& tracked) {
  tracked.deferred = Deferred::kNo;
  const auto strided = whole_of(tracked);
  const auto device = tracked.impl().device();
  const Cost cost{Priority::kState, strided.size(),
                  device.is_cpu() ? 0 : queue_.launches_for(strided.size())};
  const journal::Backup record{tracked.version(), strided.size(),
                               device.is_cpu() ? 0 : queue_.usable_stream(device)};
  if (!can_afford(cost) || (!device.is_cpu() && record.stream == 0) ||
      !journal_.append(journal::Kind::kBackup, std::as_bytes(std::span(&record, 1)))) {
    return;
  }
  budget_.spend(cost, launch_counts());
  if (device.is_cpu()) {
    copy_from_host(tracked, strided, Need::kOptional);
  } else {
    queue_.copy(record.stream, {tracked.data, tracked.impl().nbytes()}, Need::kOptional);
  }
}

std::span<const std::byte> Saver::copy_for_reading(uint64_t op, const Use& use, bool needed) {
  const Range range = use.bytes;
  const size_t size = std::min<size_t>(range.size(), kMostBytesOfReading);
  if (!needed && !can_afford({Priority::kCheckedOperand, 0, 1})) return {};
  const uint32_t stream = queue_.usable_stream(use.tensor->device());
  if (stream == 0 || !journal_.append(journal::Kind::kLossReading, buffer_.start(op).bytes()))
    return {};
  return queue_.copy_small(stream, {use.tracked->data + range.begin, size});
}

[[gnu::hot]] bool Saver::save(uint64_t op, const Use& use, Priority priority,
                              bool is_optimizer_state) {
  Tracked& tracked = *use.tracked;
  const c10::TensorImpl& tensor = *use.tensor;
  auto strided = bytes_of(use);
  // FSDP shrinks a storage to nothing while its tensors are alive.
  if (strided.size() == 0 || std::cmp_greater(strided.end(), tracked.impl().nbytes())) return false;
  const bool shared = tracked.is_shared();
  if (!shared && holds(tracked.saved, strided)) return true;

  const bool on_host = tensor.is_cpu();
  const bool reproducible = tracked.is_reproducible(use.bytes);
  const bool derived = reproducible || (tracked.derived && !shared);
  const bool weight = !derived && is_weight(tensor);
  const bool is_state = !on_host && priority == Priority::kState && !derived && !shared;
  const bool weights = is_state && is_or_was_weight(tensor);
  // An earlier batched copy is trusted only for weights and for state that ops update in place. Any
  // other buffer may be filled just before its use, by a kernel that the hook cannot see.
  const bool trusted = weights || tracked.updated;
  // Weights get a higher limit, because cuDNN keeps all the weights of an RNN in one storage.
  const int64_t most = weights ? device::Scratch::kMaxBatchedBytes : kSmallStorage;
  const bool as_whole =
      is_state && (strided == whole_of(tracked) || whole_of(tracked).size() <= most);
  if (as_whole && trusted && tracked.reproducible.empty()) strided = whole_of(tracked);
  const auto kind = derived ? SnapshotKind::kDerived : SnapshotKind::kInput;
  journal::Save record{op, tracked.version(), strided, 0, kind, shared, weight};
  Cost cost{priority, strided.size(), on_host ? 0 : queue_.launches_for(strided.size())};
  const bool batched = is_state && is_batched(tracked, strided);
  if (as_whole && !batched && budget_mode_ == BudgetMode::kDefault)
    cost.one_off = copier_.list(tracked, queue_.stream_of(tensor.device()), trusted);
  bool copies = !(batched && trusted) && can_afford(cost);
  if (copies && budget_mode_ == BudgetMode::kNanCheck && priority == Priority::kState && !shared) {
    if (is_or_was_weight(tensor)) {
      copies = derived || !defer(tracked, strided, Deferred::kWeight);
    } else if (is_optimizer_state) {
      copies = !defer(tracked, strided, Deferred::kState);
    }
  }
  if (copies && !on_host) record.stream = queue_.usable_stream(tensor.device());
  copies &= on_host || record.stream != 0;
  if (batched && !copies) {
    record.batched_copy = tracked.batched.copy_id;
    record.batched_at = tracked.batched.at + strided.begin;
    if (!trusted) record.kind = SnapshotKind::kUnverified;
  }

  bool saved = journal_.append(journal::Kind::kSave, std::as_bytes(std::span(&record, 1)));
  if (saved && strided.size() == strided.run)
    tracked.reproducible.add({strided.begin, strided.end()});
  if (saved && copies) {
    assert_that(on_host == (record.stream == 0),
                "a copy from a device, and no other, has a stream");
    budget_.spend(cost, launch_counts());
    const Need need = strided.size() <= kNegligible ? Need::kNormal : need_of(priority);
    const device::DeviceBytes bytes(tracked.data + strided.begin, strided.size());
    saved =
        on_host ? copy_from_host(tracked, strided, need) : queue_.copy(record.stream, bytes, need);
    // A batched copy does not set `saved`: it was made earlier, and a checked operand needs the
    // present bytes.
    if (saved) tracked.saved = strided;
  } else {
    saved &= record.batched_copy != 0;
  }
  (saved ? totals_.saved : totals_.left_out) += strided.size();
  tracked.inexact |= (!saved && !reproducible) || record.kind == SnapshotKind::kUnverified;
  return saved;
}

void Saver::save_unverified(uint64_t op, const Use& use) {
  const Tracked& tracked = *use.tracked;
  const auto strided = bytes_of(use);
  const Cost cost{Priority::kCheckedOperand, strided.size()};
  const journal::Save record{op, tracked.version(), strided, 0, SnapshotKind::kUnverified};
  if (strided.size() == 0 || std::cmp_greater(strided.end(), tracked.impl().nbytes()) ||
      !can_afford(cost) ||
      !journal_.append(journal::Kind::kSave, std::as_bytes(std::span(&record, 1)))) {
    return;
  }
  budget_.spend(cost, launch_counts());
  copy_from_host(tracked, strided, Need::kNormal);
}

void Saver::save_extremes(uint64_t op, const Tracked& tracked, const c10::TensorImpl& tensor,
                          Priority priority) {
  const device::ExtremesSearch search(tensor);
  const Cost cost{priority, 0, search.launches() + 1};
  const uint32_t stream = can_afford(cost) ? queue_.usable_stream(tensor.device()) : 0;
  if (stream == 0) return;
  budget_.spend(cost, launch_counts());
  encoder_.put(buffer_.start(op, stream), tracked, tensor);
  buffer_.put(static_cast<uint32_t>(search.dims().size()));
  for (const int64_t dim : search.dims()) buffer_.put(dim);
  if (journal_.append(journal::Kind::kExtremes, buffer_.bytes()))
    queue_.copy_extremes(stream, search);
}

}  // namespace torchrepro::recorder
