#include "recorder/encoding/storage_table.h"

#include <algorithm>

#include "base/assertion.h"

namespace torchrepro::recorder {
namespace {

// A sweep is due once the job has allocated this much host memory for each entry. Filling that
// memory takes the job far longer than the sweep takes.
constexpr size_t kHostBytesPerEntry = 16 << 10;

}  // namespace

bool Coverage::any_contains(Range range) const {
  const auto* found = std::ranges::lower_bound(ranges_, range.end, {}, &Range::end);
  return found != ranges_.end() && found->contains(range);
}

bool Coverage::overlaps(Range range) const {
  const auto* found = std::ranges::upper_bound(ranges_, range.begin, {}, &Range::end);
  return found != ranges_.end() && found->overlaps(range);
}

void Coverage::merge(Range range) {
  auto* first = std::ranges::lower_bound(ranges_, range.begin, {}, &Range::end);
  auto* last = first;
  for (; last != ranges_.end() && last->begin <= range.end; ++last) {
    range = {std::min(range.begin, last->begin), std::max(range.end, last->end)};
  }
  ranges_.insert(ranges_.erase(first, last), range);
}

Tracked& StorageTable::add(const c10::Storage& storage) {
  if (storage.device().is_cpu()) host_bytes_added_ += storage.nbytes();
  remove_dead();
  if (unused_.empty()) unused_.push_back(&entries_.emplace_back());
  Tracked& entry = *unused_.back();
  unused_.pop_back();
  assert_that(!entry.owner, "an unused entry tracks no storage");
  index_.emplace(storage.unsafeGetStorageImpl(), &entry);
  youngest_.push_back(&entry);
  entry.owner = storage.getWeakStorageImpl();
  entry.in_unrecorded_graph = entry.async_copy_pending = false;
  entry.from_update = entry.is_trained = entry.is_buffer = false;
  entry.is_weight = entry.is_trainable = false;
  entry.may_be_in_graph_pool = capturing_;
  entry.model = {};
  entry.batched_on = 0;
  entry.read_in = 0;
  entry.made_by = entry.made_at = 0;
  entry.made_in = now_;
  entry.made_with_node = 0;
  entry.edited.clear();
  invalidate(entry);
  return entry;
}

void StorageTable::remove(Tracked& entry) {
  const size_t erased = index_.erase(&entry.impl());
  assert_that(erased == 1, "each tracked storage is in the index");
  entry.owner.reset();
  unused_.push_back(&entry);
}

// Removes the dead among the youngest storages, since most storages die within a few ops. While a
// weak reference holds a dead storage's header, malloc cannot merge the free blocks around the
// header. The job's next tensors would then get memory that is not in the CPU's caches.
void StorageTable::remove_dead() {
  size_t alive = 0;
  for (Tracked* entry : youngest_) {
    if (entry->owner->expired()) {
      remove(*entry);
    } else {
      youngest_[alive++] = entry;
    }
  }
  youngest_.resize(alive);
  if (alive == youngest_.capacity()) youngest_.erase(youngest_.begin());
  if (index_.size() >= sweep_at_ || host_bytes_added_ >= entries_.size() * kHostBytesPerEntry)
      [[unlikely]]
    sweep();
}

// Removes all dead storages. Sweeps are frequent enough to bound the table, and rare enough to cost
// little. Large host tensors bring a sweep forward: dead headers between them make malloc grow and
// trim its heap more often, and each new page is a page fault for the job.
void StorageTable::sweep() {
  youngest_.clear();
  host_bytes_added_ = 0;
  for (auto& entry : entries_) {
    if (entry.owner && entry.owner->expired()) remove(entry);
  }
  assert_that(index_.size() + unused_.size() == entries_.size(),
              "each entry is either indexed or unused");
  sweep_at_ = std::max(2 * index_.size(), entries_.size() / 2) + 16;
}

void StorageTable::invalidate(Tracked& tracked) {
  assert_that(tracked.owner.has_value(), "the entry tracks a storage");
  tracked.data = address_of(tracked.impl());
  tracked.id = ++last_id_;
  tracked.batch_tags.clear();
  tracked.from_loader = tracked.updated = tracked.blank = false;
  tracked.losses = {};
  tracked.ready_on = 0;
  tracked.batched = {};
  tracked.window = 0;
}

void StorageTable::invalidate_all() {
  for (const auto& [storage, tracked] : index_) invalidate(*tracked);
}

void StorageTable::invalidate_on_devices() {
  for (const auto& [storage, tracked] : index_) {
    if (!tracked->owner->expired() && !storage->device().is_cpu() && !tracked->from_loader)
      invalidate(*tracked);
  }
}

void StorageTable::follow_move(const c10::StorageImpl* storage) {
  if (Tracked* tracked = find(storage)) tracked->data = address_of(*storage);
}

}  // namespace torchrepro::recorder
