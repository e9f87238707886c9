#include "recorder/snapshots/saver.h"

#include <algorithm>
#include <utility>

#include "base/assertion.h"
#include "pytorch/device/extremes.h"
#include "recorder/snapshots/weights.h"

namespace torchrepro::recorder {
namespace {

// Saving so few bytes of host memory costs no more than noting that they were left out.
constexpr int64_t kNegligible = 256;

// One copy of such a storage costs no more than one of a part, and serves all its views.
constexpr int64_t kSmallStorage = 32 << 10;

// A small model is saved at once under `--nan` too, and so needs nothing from its process.
constexpr int64_t kMostNotDeferred = 2 << 20;

constexpr size_t kMostProbed = 8 << 10;

Need need_of(Priority priority) {
  const bool witness = priority == Priority::kCheckedOperand || priority == Priority::kCrossCheck;
  return witness ? Need::kNormal : Need::kOptional;
}

// A strided copy on a device would allocate there.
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

bool is_batched(const Tracked& tracked, const journal::StridedBytes& region) {
  const auto& [gather, at, size, writes] = tracked.gathered;
  return gather != 0 && writes == tracked.writes && region.end() <= size;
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

bool Saver::copy_from_host(const Tracked& tracked, const journal::StridedBytes& region, Need need) {
  for (int64_t done = 0; done < region.size();) {
    const auto space = journal_.reserve(journal::Kind::kPiece, 1, region.size() - done, need);
    if (space.empty()) return false;
    gather(region, tracked.data, done, space);
    journal_.commit();
    done += std::ssize(space);
  }
  return true;
}

// `--nan` stops the job before its optimizer runs, so the weights of that step can be read then.
bool Saver::defer(Tracked& tracked, const journal::StridedBytes& region, Deferred as) {
  if (region.size() != region.run || region.size() <= kNegligible) return false;
  if (not_deferred_ + region.size() <= kMostNotDeferred) {
    not_deferred_ += region.size();
    return false;
  }
  tracked.deferred = as;
  return true;
}

void Saver::back_up(Tracked& tracked) {
  tracked.deferred = Deferred::kNo;
  const auto region = whole_of(tracked);
  const auto device = tracked.impl().device();
  const Cost cost{Priority::kState, region.size(),
                  device.is_cpu() ? 0 : queue_.launches_for(region.size())};
  const journal::Backup record{tracked.version(), region.size(),
                               device.is_cpu() ? 0 : queue_.usable_stream(device)};
  if (!can_afford(cost) || (!device.is_cpu() && record.stream == 0) ||
      !journal_.append(journal::Kind::kBackup, std::as_bytes(std::span(&record, 1)))) {
    return;
  }
  budget_.spend(cost, launch_counts());
  if (device.is_cpu()) {
    copy_from_host(tracked, region, Need::kOptional);
  } else {
    queue_.copy(record.stream, {tracked.data, tracked.impl().nbytes()}, Need::kOptional);
  }
}

std::span<const std::byte> Saver::probe(uint64_t op, const Use& use, bool needed) {
  const Range range = use.bytes;
  const size_t size = std::min<size_t>(range.size(), kMostProbed);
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
  auto region = bytes_of(use);
  // FSDP shrinks a storage to nothing under its live tensors.
  if (region.size() == 0 || std::cmp_greater(region.end(), tracked.impl().nbytes())) return false;
  const bool shared = tracked.is_shared();
  if (!shared && holds(tracked.saved, region)) return true;

  const bool on_host = tensor.is_cpu();
  const bool covered = tracked.is_reproducible(use.bytes);
  const bool derived = covered || (tracked.derived && !shared);
  const bool weight = !derived && is_weight(tensor);
  const bool is_state = !on_host && priority == Priority::kState && !derived && !shared;
  const bool weights = is_state && is_or_was_weight(tensor);
  // Any other buffer may be filled just before its use, by a kernel that the tap cannot see.
  const bool trusted = weights || tracked.updated;
  // cuDNN keeps all the weights of an RNN in one storage.
  const int64_t most = weights ? device::Scratch::kMostBatchedBytes : kSmallStorage;
  const bool as_whole =
      is_state && (region == whole_of(tracked) || whole_of(tracked).size() <= most);
  if (as_whole && trusted && tracked.covered.empty()) region = whole_of(tracked);
  const auto kind = derived ? SnapshotKind::kDerived : SnapshotKind::kInput;
  journal::Save record{op, tracked.version(), region, 0, kind, shared, weight};
  Cost cost{priority, region.size(), on_host ? 0 : queue_.launches_for(region.size())};
  const bool gathered = is_state && is_batched(tracked, region);
  if (as_whole && !gathered && budget_mode_ == BudgetMode::kDefault)
    cost.one_off = copier_.list(tracked, queue_.stream_of(tensor.device()), trusted);
  bool copies = !(gathered && trusted) && can_afford(cost);
  if (copies && budget_mode_ == BudgetMode::kNanCheck && priority == Priority::kState && !shared) {
    if (is_or_was_weight(tensor)) {
      copies = derived || !defer(tracked, region, Deferred::kWeight);
    } else if (is_optimizer_state) {
      copies = !defer(tracked, region, Deferred::kState);
    }
  }
  if (copies && !on_host) record.stream = queue_.usable_stream(tensor.device());
  copies &= on_host || record.stream != 0;
  if (gathered && !copies) {
    record.gather = tracked.gathered.gather;
    record.batched_at = tracked.gathered.at + region.begin;
    if (!trusted) record.kind = SnapshotKind::kUnverified;
  }

  bool saved = journal_.append(journal::Kind::kSave, std::as_bytes(std::span(&record, 1)));
  if (saved && region.size() == region.run) tracked.covered.add({region.begin, region.end()});
  if (saved && copies) {
    assert_that(on_host == (record.stream == 0),
                "a copy from a device, and no other, has a stream");
    budget_.spend(cost, launch_counts());
    const Need need = region.size() <= kNegligible ? Need::kNormal : need_of(priority);
    const device::DeviceBytes bytes(tracked.data + region.begin, region.size());
    saved =
        on_host ? copy_from_host(tracked, region, need) : queue_.copy(record.stream, bytes, need);
    // Not set for gathered bytes: they were copied earlier, and a witness needs the current ones.
    if (saved) tracked.saved = region;
  } else {
    saved &= record.gather != 0;
  }
  (saved ? totals_.saved : totals_.left_out) += region.size();
  tracked.inexact |= (!saved && !covered) || record.kind == SnapshotKind::kUnverified;
  return saved;
}

void Saver::save_unverified(uint64_t op, const Use& use) {
  const Tracked& tracked = *use.tracked;
  const auto region = bytes_of(use);
  const Cost cost{Priority::kCheckedOperand, region.size()};
  const journal::Save record{op, tracked.version(), region, 0, SnapshotKind::kUnverified};
  if (region.size() == 0 || std::cmp_greater(region.end(), tracked.impl().nbytes()) ||
      !can_afford(cost) ||
      !journal_.append(journal::Kind::kSave, std::as_bytes(std::span(&record, 1)))) {
    return;
  }
  budget_.spend(cost, launch_counts());
  copy_from_host(tracked, region, Need::kNormal);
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
