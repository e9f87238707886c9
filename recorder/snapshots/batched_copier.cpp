#include "recorder/snapshots/batched_copier.h"

#include <algorithm>
#include <utility>

namespace torchrepro::recorder {
namespace {

using device::Scratch;

// The list is scanned in every window, so its size is bounded. A full list drops the storages that
// were not used lately. Overwritten buffers may take as many places again, so that a large model's
// weights cannot keep them off the list.
constexpr size_t kMostMembers = 1024;
constexpr uint64_t kMostWindowsUnused = 8;

int64_t size_of(const Tracked& tracked) { return static_cast<int64_t>(tracked.impl().nbytes()); }

// Returns whether a storage may be copied before the job's op reads it. A collective or another
// stream may still be writing to a storage that is not ready on this stream.
bool can_be_read_early(const Tracked& tracked, uint32_t stream) {
  return tracked.batched_on == stream && tracked.ready_on == stream && !tracked.is_shared() &&
         tracked.data == address_of(tracked.impl()) && size_of(tracked) > 0 &&
         size_of(tracked) <= Scratch::kMaxBatchedBytes;
}

}  // namespace

bool BatchedCopier::list(Tracked& tracked, uint32_t stream, bool recurs) {
  const bool listed = tracked.batched_on != 0;
  if (job_manages_device_memory || size_of(tracked) > Scratch::kMaxBatchedBytes ||
      (!listed && members_.size() >= kMostMembers * (tracked.is_buffer ? 2 : 1)))
    return false;
  const uint64_t read_before = std::exchange(tracked.read_in, tracked.window);
  if (listed || recurs ||
      (read_before != 0 && read_before + kMostWindowsUnused >= tracked.window)) {
    // The job reads the storage on this stream, so it has ordered the stream after the last write.
    tracked.ready_on = tracked.batched_on = stream;
    if (!listed) members_.push_back({*tracked.owner, &tracked});
  }
  return !listed;
}

void BatchedCopier::begin_window() {
  done_.clear();
  std::erase_if(members_, [](const Member& member) { return member.owner.expired(); });
  for (const auto& member : members_) member.tracked->batched = {};
  // The most recently used storages come first, in case not all storages fit the budget.
  const auto last_use = [](const Member& member) { return member.tracked->window; };
  if (!std::ranges::is_sorted(members_, std::greater<>(), last_use))
    std::ranges::stable_sort(members_, std::greater<>(), last_use);
  if (members_.size() < kMostMembers) return;
  while (last_use(members_.back()) + kMostWindowsUnused < last_use(members_.front())) {
    members_.back().tracked->batched_on = 0;
    members_.pop_back();
  }
}

std::vector<BatchedCopier::WeakStorage> BatchedCopier::choose(uint32_t stream, uint64_t window) {
  done_.resize(std::max<size_t>(done_.size(), stream + 1));
  done_[stream] = true;
  if (job_manages_device_memory) return {};
  std::vector<WeakStorage> chosen;
  int64_t room = journal_.room(Need::kOptional);
  // Overwritten buffers come first, because no read after the failure can recover them. A buffer
  // that the last window did not use may belong to an earlier model, and waits for its turn.
  for (const bool buffers : {true, false}) {
    int64_t left = budget_.bytes_to_batch(buffers);
    for (const auto& [owner, tracked] : members_) {
      const bool comes_first = tracked->is_buffer && tracked->window + 1 >= window;
      if (comes_first != buffers || (!tracked->is_buffer && models_.is_large(tracked->model)) ||
          owner.expired() || !can_be_read_early(*tracked, stream) ||
          size_of(*tracked) > std::min(left, room) ||
          (tracked->window == window && !tracked->reproducible.empty())) {
        continue;
      }
      left -= size_of(*tracked);
      room -= size_of(*tracked);
      chosen.push_back(owner);
    }
  }
  if (chosen.size() < 2 || !queue_.can_batch(stream)) return {};
  return chosen;
}

void BatchedCopier::copy_all(uint32_t stream, std::span<const c10::Storage> storages,
                             StorageTable& table) {
  std::vector<Tracked*> group;
  int64_t size = 0;
  bool first = true;
  for (const auto& storage : storages) {
    Tracked* tracked = table.find(storage.unsafeGetStorageImpl());
    if (tracked == nullptr || !can_be_read_early(*tracked, stream)) continue;
    if (group.size() == Scratch::kMaxBatchedStorages ||
        size + size_of(*tracked) > Scratch::kMaxBatchedBytes) {
      const bool copied = copy_group(stream, group, std::exchange(first, false));
      group.clear();
      size = 0;
      if (!copied) break;
    }
    group.push_back(tracked);
    size += size_of(*tracked);
  }
  if (!group.empty()) copy_group(stream, group, first);
  // The fence comes at once, so that the copies are usable after a device fault anywhere in the
  // step.
  queue_.fence_copies(1);
}

bool BatchedCopier::copy_group(uint32_t stream, std::span<Tracked* const> members, bool first) {
  std::vector<device::DeviceBytes> parts;
  journal::BatchedCopy record{++last_id_, 0, stream};
  for (const Tracked* tracked : members) {
    parts.emplace_back(tracked->data, size_of(*tracked));
    record.size += size_of(*tracked);
  }
  // The first group is exempt from the launch budget, so that a small model is always saved.
  if (!first) {
    const Cost launches{Priority::kState, 0, 1 + queue_.launches_for(record.size)};
    const LaunchCounts now{queue_.job_ops(), queue_.launches()};
    if (!budget_.allows(launches, now)) return false;
    budget_.spend(launches, now);
  }
  if (!journal_.append(journal::Kind::kBatchedCopy, std::as_bytes(std::span(&record, 1))) ||
      !queue_.copy_batched(stream, parts, Need::kOptional)) {
    return false;
  }
  int64_t at = 0;
  for (Tracked* tracked : members) {
    tracked->batched = {record.id, at, size_of(*tracked), tracked->writes};
    at += size_of(*tracked);
    budget_.spend(
        {.priority = Priority::kState, .bytes = size_of(*tracked), .is_buffer = tracked->is_buffer},
        {});
  }
  return true;
}

}  // namespace torchrepro::recorder
