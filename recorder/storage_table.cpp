#include "recorder/storage_table.h"

#include <algorithm>

namespace torchrepro::recorder {

bool Coverage::contains(Range range) const {
  const auto* found = std::ranges::lower_bound(ranges_, range.end, {}, &Range::end);
  return found != ranges_.end() && found->contains(range);
}

bool Coverage::overlaps(Range range) const {
  const auto* found = std::ranges::upper_bound(ranges_, range.begin, {}, &Range::end);
  return found != ranges_.end() && found->overlaps(range);
}

void Coverage::add(Range range) {
  auto* first = std::ranges::lower_bound(ranges_, range.begin, {}, &Range::end);
  auto* last = first;
  for (; last != ranges_.end() && last->begin <= range.end; ++last) {
    range = {std::min(range.begin, last->begin), std::max(range.end, last->end)};
  }
  ranges_.insert(ranges_.erase(first, last), range);
}

Tracked& StorageTable::track(const c10::Storage& storage) {
  auto*& entry = index_[storage.unsafeGetStorageImpl()];
  if (entry == nullptr) {
    if (unused_.empty()) unused_.push_back(&entries_.emplace_back());
    entry = unused_.back();
    unused_.pop_back();
    entry->owner = storage.getWeakStorageImpl();
    entry->in_graph = entry->filled_late = false;
    entry->gathered_on = 0;
    entry->read_in = 0;
    entry->made_by = entry->made_at = 0;
    entry->edited.clear();
    renew(*entry);
  } else if (entry->data != address_of(entry->impl())) {
    renew(*entry);
  }
  return *entry;
}

Tracked* StorageTable::find(const c10::StorageImpl* storage) {
  const auto found = index_.find(storage);
  return found == index_.end() ? nullptr : found->second;
}

void StorageTable::renew(Tracked& tracked) {
  tracked.data = address_of(tracked.impl());
  tracked.id = ++last_id_;
  tracked.labels.clear();
  tracked.from_loader = tracked.updated = false;
  tracked.ready_on = 0;
  tracked.postponed = Postponed::kNo;
  tracked.gathered = {};
  tracked.window = 0;
}

void StorageTable::renew_all() {
  for (const auto& [storage, tracked] : index_) renew(*tracked);
}

void StorageTable::renew_on_devices() {
  for (const auto& [storage, tracked] : index_) {
    if (!tracked->owner->expired() && !storage->device().is_cpu() && !tracked->from_loader)
      renew(*tracked);
  }
}

void StorageTable::follow_move(const c10::StorageImpl* storage) {
  if (Tracked* tracked = find(storage)) tracked->data = address_of(*storage);
}

void StorageTable::sweep() {
  if (index_.size() < sweep_at_) return;
  for (auto& entry : entries_) {
    if (!entry.owner || !entry.owner->expired()) continue;
    index_.erase(&entry.impl());
    entry.owner.reset();
    unused_.push_back(&entry);
  }
  sweep_at_ = std::max(2 * index_.size(), entries_.size() / 2) + 16;
}

const std::byte* address_of(const c10::StorageImpl& storage) {
  return static_cast<const std::byte*>(
      const_cast<c10::StorageImpl&>(storage)._mutable_data_ptr_no_checks().get());
}

Geometry geometry_of(const c10::TensorImpl& tensor) {
  const auto sizes = tensor.sizes();
  const auto strides = tensor.strides();
  return {static_cast<int64_t>(tensor.dtype().itemsize()),
          tensor.storage_offset(),
          {sizes.data(), sizes.size()},
          {strides.data(), strides.size()}};
}

bool is_covered(const Tracked& tracked, const c10::TensorImpl& tensor) {
  return !tracked.is_shared() && tracked.covered.contains(extent(geometry_of(tensor)));
}

}  // namespace torchrepro::recorder
