#pragma once

#include <c10/core/StorageImpl.h>
#include <c10/core/TensorImpl.h>
#include <c10/util/SmallVector.h>
#include <c10/util/flat_hash_map.h>

#include <deque>
#include <memory>
#include <optional>

#include "formats/trace.h"
#include "recorder/journal/strided_bytes.h"

// The recorder's state for each storage that an op has used. The Recording owns the table, and it
// is used under the recording's lock.
namespace torchrepro::recorder {

// A set of byte ranges.
class Coverage {
 public:
  [[nodiscard]] bool contains(Range range) const {
    return ranges_.size() == 1 ? ranges_[0].contains(range) : any_contains(range);
  }
  [[nodiscard]] bool overlaps(Range range) const;
  [[nodiscard]] size_t range_count() const { return ranges_.size(); }
  void add(Range range) {
    if (ranges_.empty()) {
      ranges_.push_back(range);
    } else if (!ranges_[0].contains(range)) {
      merge(range);
    }
  }
  void clear() { ranges_.clear(); }
  [[nodiscard]] bool empty() const { return ranges_.empty(); }

 private:
  [[nodiscard]] bool any_contains(Range range) const;
  void merge(Range range);

  c10::SmallVector<Range, 1> ranges_;  // Sorted, and none touches another.
};

// Says which samples one tensor of a batch holds.
struct BatchTag {
  BatchTensor tensor;                // Its storage is the one that carries the label.
  std::optional<uint64_t> checksum;  // Of its bytes, from when NumPy may first have been given it.
  int spare_checks = 4;              // For reads that are much smaller than the tensor.
};

// Where a gather has put all of a storage.
struct BatchedPlace {
  uint64_t gather = 0;
  int64_t at = 0;
  int64_t size = 0;
  uint64_t writes = 0;  // The storage's count at that time.
};

// Under `--nan`, why the save of a large tensor was put off.
enum class Deferred : uint8_t {
  kNo,
  kWeight,  // It is saved before its next write, or else read after the alarm.
  kState,   // An optimizer's. Only what that leaves in it can be read after the alarm.
};

// Some losses of an evaluation, by the serial numbers of the first and the last op that made one.
struct LossRange {
  uint64_t first = UINT64_MAX;
  uint64_t last = 0;
  bool ranked = false;  // The values come from comparing the size of such a loss with another's.

  [[nodiscard]] bool empty() const { return last == 0; }
  [[nodiscard]] bool contains(uint64_t op) const { return first <= op && op <= last; }
  void add(LossRange other) {
    *this = {std::min(first, other.first), std::max(last, other.last), ranked || other.ranked};
  }
};

// What the recorder knows of one storage.
struct Tracked {
  // Weak, so that the memory is freed as usual, but no new storage can take the same address.
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> owner;
  const std::byte* data = nullptr;
  uint64_t id = 0;      // Changes whenever something other than a recorded op changes the bytes.
  uint64_t writes = 0;  // Our own count: PyTorch's misses `.data` and inference tensors.
  uint64_t written_by = 0;  // The serial number of the last op that wrote to it as an argument.
  std::vector<BatchTag> labels;
  bool from_loader = false;
  uint32_t ready_on = 0;  // A stream whose later work is sure to see the last write, or 0.
  bool updated = false;   // Its last write was by an op that read it too, as an optimizer's does.
  bool blank = false;     // It was allocated, and no op has written to it.
  Deferred deferred = Deferred::kNo;
  LossRange losses;  // The losses that its values were computed from.

  // These outlast a change of `id`.
  bool in_graph = false;  // A CUDA graph whose launches are not seen may write to it.
  bool async_copy_pending =
      false;                // Host memory that a device fills some time after the op returns.
  uint32_t batched_on = 0;  // The stream whose gathers it is listed for, or 0.
  uint64_t read_in = 0;     // The last window that read it as state, while it was not gathered.
  uint32_t made_by = 0;     // The operator that allocated it, or 0.
  uint32_t made_at = 0;     // The frame that called that.
  Coverage edited;          // What ops have written to while it was a batch.
  uint32_t edited_at = 0;   // The frame of the last such op.

  // About the window that last used it.
  uint64_t window = 0;
  Coverage covered;             // What that window has saved, computed or left out.
  journal::StridedBytes saved;  // What that window has saved, with no write since.
  bool derived = false;         // What is not covered came from an op that replay may not repeat.
  bool redrawn = false;         // That op drew random numbers, which a device can draw again.
  bool inexact = false;         // Some of it was not saved, or comes from that or from floats.
  bool computed = false;        // That window has written to it.
  BatchedPlace gathered;

  [[nodiscard]] const c10::StorageImpl& impl() const { return *owner->_unsafe_get_target(); }
  // NumPy arrays, mapped files and DLPack capsules are all storages that torch may not resize.
  [[nodiscard]] bool is_shared() const { return in_graph || !impl().resizable(); }
  // Whether its window already accounts for every one of these bytes.
  [[nodiscard]] bool is_reproducible(Range bytes) const {
    return !is_shared() && covered.contains(bytes);
  }
  [[nodiscard]] journal::Version version() const { return {id, &impl(), writes}; }
};

// The address of a storage's bytes, without the side effects of asking to write to them.
inline const std::byte* address_of(const c10::StorageImpl& storage) {
  return static_cast<const std::byte*>(
      const_cast<c10::StorageImpl&>(storage)._mutable_data_ptr_no_checks().get());
}

// Gives every storage an identity without keeping it alive. Entries do not move. Not thread-safe.
class StorageTable {
 public:
  // Adds the storage if it is new, and renews it if its memory has been swapped. The entries of
  // dead storages may be reused by then.
  Tracked& track(const c10::Storage& storage) {
    Tracked* entry = find(storage.unsafeGetStorageImpl());
    if (entry == nullptr) return add(storage);
    if (entry->data != address_of(*storage.unsafeGetStorageImpl())) [[unlikely]]
      invalidate(*entry);
    return *entry;
  }

  // Unlike `track`, it does not check whether the memory has been swapped.
  Tracked* find(const c10::StorageImpl* storage) {
    const auto found = index_.find(storage);
    return found == index_.end() ? nullptr : found->second;
  }

  // Gives the storage a new id, and resets what is known of its contents.
  void invalidate(Tracked& tracked);

  void invalidate_all();
  void invalidate_on_devices();  // But those of batches.

  // Updates the address after an op has moved the storage's bytes to new memory. The id stays.
  void follow_move(const c10::StorageImpl* storage);

  // Those of dead storages too: see Tracked::owner.
  [[nodiscard]] const std::deque<Tracked>& entries() const { return entries_; }

  [[nodiscard]] uint64_t last_id() const { return last_id_; }

 private:
  Tracked& add(const c10::Storage& storage);
  void remove(Tracked& entry);
  void remove_dead();
  void sweep();

  ska::flat_hash_map<const c10::StorageImpl*, Tracked*> index_;
  std::deque<Tracked> entries_;
  std::vector<Tracked*> unused_;
  c10::SmallVector<Tracked*, 8> youngest_;  // The oldest first.
  uint64_t last_id_ = 0;
  size_t sweep_at_ = 0;
  size_t host_bytes_added_ = 0;  // Since the last sweep.
};

inline Geometry geometry_of(const c10::TensorImpl& tensor, int64_t item_size) {
  const auto sizes = tensor.sizes();
  const auto strides = tensor.strides();
  return {item_size,
          tensor.storage_offset(),
          {sizes.data(), sizes.size()},
          {strides.data(), strides.size()}};
}

inline Geometry geometry_of(const c10::TensorImpl& tensor) {
  return geometry_of(tensor, static_cast<int64_t>(tensor.dtype().itemsize()));
}

}  // namespace torchrepro::recorder
