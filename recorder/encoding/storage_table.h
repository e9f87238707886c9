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

// The recorder's state for each storage that an op has used. The Recording owns the table, and uses
// it under the recording's lock.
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

  c10::SmallVector<Range, 1> ranges_;  // Sorted. No two ranges overlap or touch.
};

// Says which samples one tensor of a batch holds.
struct BatchTag {
  BatchTensor tensor;                // A view of the storage that carries this tag.
  std::optional<uint64_t> checksum;  // Taken when the tensor may first have been given to NumPy.
  int spare_checks = 4;  // The checks left for reads that are much smaller than the tensor.
};

// Where a batched copy holds a whole storage.
struct BatchedPlace {
  uint64_t copy_id = 0;
  int64_t at = 0;
  int64_t size = 0;
  uint64_t writes = 0;  // Tracked::writes at the time of the copy.
};

// A range of evaluation losses, named by the serial numbers of the ops that computed them.
struct LossRange {
  uint64_t first = UINT64_MAX;
  uint64_t last = 0;
  bool compared = false;  // The values come from comparing such a loss with another value by size.

  [[nodiscard]] bool empty() const { return last == 0; }
  [[nodiscard]] bool contains(uint64_t op) const { return first <= op && op <= last; }
  void add(LossRange other) {
    *this = {std::min(first, other.first), std::max(last, other.last), compared || other.compared};
  }
};

// The size of the model that one storage belongs to. See recorder/snapshots/model_sizes.h.
struct ModelSize {
  int64_t bytes = 0;              // The bytes of all weights in a window that read the storage.
  bool is_trained_alone = false;  // That window ran an optimizer, and its weights fit the limit.
  int other_windows = 0;  // The windows since then that read the storage and left the size alone.
  bool is_read = false;   // The open window has read the storage.
};

// A time in the job. An iteration is a step, or the work on one batch if that is shorter.
struct Moment {
  uint32_t step = 0;
  uint32_t iteration = 0;
};

// What the recorder knows about one storage. Most entries have left the CPU's caches by their next
// use, so the members that every op touches come first, in two cache lines.
//
// A comment's first word says how long a member holds. *Contents:* until `id` changes. *Memory:*
// for the storage's whole life. *Window:* for the last window that used the storage.
struct alignas(128) Tracked {
  // The reference is weak, so the memory is freed as usual, but no new StorageImpl can take the
  // same address. It is empty while the entry is unused.
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> owner;
  const std::byte* data = nullptr;
  // Changes whenever something other than a recorded op may have changed the bytes.
  uint64_t id = 0;
  uint64_t window = 0;  // The last window that used the storage.

  bool from_loader = false;  // Contents: the storage holds a batch. Only then can it have tags.
  // Contents: the last op that wrote to the storage also read it, as an optimizer does.
  bool updated = false;
  bool blank = false;  // Contents: the storage was allocated, and no op has written to it.

  bool in_unrecorded_graph = false;  // Memory: unrecorded launches of a CUDA graph may write to it.
  // Memory: the storage appeared while a CUDA graph was captured, so it may lie in the graph's
  // pool.
  bool may_be_in_graph_pool = false;
  // Memory: a device fills this host memory some time after the op returns.
  bool async_copy_pending = false;
  bool from_update = false;  // Memory: a backward pass or an optimizer made the storage.
  bool is_trained = false;   // Memory: an optimizer has written to a weight in the storage.
  bool is_weight = false;    // Memory: an op has read the storage as a weight, trainable or frozen.
  bool is_trainable = false;  // Memory: that weight required a gradient.
  bool is_buffer = false;     // Memory: see Cost::is_buffer.

  bool has_saved = false;  // Window: `saved` is valid.
  // Window: the bytes outside `reproducible` came from an op that a replay may not repeat.
  bool derived = false;
  bool random = false;  // Window: that op drew random numbers, which a device can draw again.
  // Window: a CPU replay may give other bytes. Some were not saved, or were computed from unsaved
  // or floating-point inputs.
  bool inexact = false;
  bool computed = false;  // Window: an op has written to the storage.
  uint32_t ready_on =
      0;  // Contents: a stream whose later work is sure to see the last write, or 0.
  // Window: the bytes that have been saved, computed, or recorded as left out.
  Coverage reproducible;

  uint32_t made_by = 0;  // Memory: the operator that allocated the storage, or 0.
  uint32_t made_at = 0;  // Memory: the frame that called that operator.
  Moment made_in;        // Memory: when an op first used the storage.
  // Counts writes. PyTorch's version counter misses `.data` and inference tensors.
  uint64_t writes = 0;
  // The serial number of the last op that wrote to the storage as an argument.
  uint64_t written_by = 0;

  uint64_t made_with_node = 0;       // Memory: the autograd node of the op that allocated it, or 0.
  LossRange losses;                  // Contents: the evaluation losses that the values came from.
  std::vector<BatchTag> batch_tags;  // Contents.
  BatchedPlace batched;              // Contents.
  ModelSize model;                   // Memory.
  uint32_t batched_on = 0;  // Memory: the stream whose batched copies include the storage, or 0.
  uint32_t edited_at = 0;   // Memory: the frame of the last op in `edited`.
  // Memory: the last window that read the storage as state without a batched copy.
  uint64_t read_in = 0;
  Coverage edited;  // Memory: the bytes that ops have written while the storage was a batch.
  journal::StridedBytes saved;  // Window: the bytes that have been saved, with no write since.

  void note_saved(const journal::StridedBytes& bytes) {
    saved = bytes;
    has_saved = true;
  }
  [[nodiscard]] const c10::StorageImpl& impl() const { return *owner->_unsafe_get_target(); }
  // Returns whether unrecorded code may write to the memory. NumPy arrays, mapped files and DLPack
  // capsules are recognized as storages that torch may not resize.
  [[nodiscard]] bool is_shared() const { return in_unrecorded_graph || !impl().resizable(); }
  // Returns whether the window already accounts for all of these bytes, so that they need no save.
  [[nodiscard]] bool is_reproducible(Range bytes) const {
    return !is_shared() && reproducible.contains(bytes);
  }
  [[nodiscard]] journal::Version version() const { return {id, &impl(), writes}; }
};

// Returns the address of a storage's bytes, without the side effects of asking for write access.
inline const std::byte* address_of(const c10::StorageImpl& storage) {
  return static_cast<const std::byte*>(
      const_cast<c10::StorageImpl&>(storage)._mutable_data_ptr_no_checks().get());
}

// Gives every storage an identity without keeping the storage alive. Entries never move in memory.
// Not thread-safe.
class StorageTable {
 public:
  // Returns the storage's entry. Adds an entry if the storage is new, and invalidates the entry if
  // the storage's memory has been swapped. The call may reuse the entries of dead storages.
  Tracked& track(const c10::Storage& storage) {
    Tracked* entry = find(storage.unsafeGetStorageImpl());
    if (entry == nullptr) return add(storage);
    if (entry->data != address_of(*storage.unsafeGetStorageImpl())) [[unlikely]]
      invalidate(*entry);
    return *entry;
  }

  // Returns the storage's entry, or null. Unlike `track`, it does not check for swapped memory.
  Tracked* find(const c10::StorageImpl* storage) {
    const auto found = index_.find(storage);
    return found == index_.end() ? nullptr : found->second;
  }

  // Gives the storage a new id, and resets what is known about its contents.
  void invalidate(Tracked& tracked);

  void invalidate_all();
  void invalidate_on_devices();  // Invalidates every device storage except DataLoader batches.

  // Updates the address after an op has moved the storage's bytes to new memory. The id stays.
  void follow_move(const c10::StorageImpl* storage);

  // Says whether a CUDA graph is being captured. See Tracked::may_be_in_graph_pool.
  void set_capturing(bool capturing) { capturing_ = capturing; }

  // The moment that each new entry gets.
  [[nodiscard]] Moment now() const { return now_; }
  void set_now(Moment now) { now_ = now; }

  // Returns all entries, including unused entries and those of dead storages. See Tracked::owner.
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
  c10::SmallVector<Tracked*, 8> youngest_;  // The latest additions, the oldest first.
  uint64_t last_id_ = 0;
  Moment now_;
  size_t sweep_at_ = 0;
  bool capturing_ = false;
  // The bytes of the host storages that were added since the last sweep.
  size_t host_bytes_added_ = 0;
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
