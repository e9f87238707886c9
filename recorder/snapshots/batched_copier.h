#pragma once

#include <c10/core/Storage.h>

#include <atomic>

#include "recorder/encoding/storage_table.h"
#include "recorder/journal/device_queue.h"
#include "recorder/snapshots/budget.h"
#include "recorder/snapshots/model_sizes.h"

namespace torchrepro::recorder {

// Becomes true, and stays true, once the job manages some device memory itself, in a memory pool or
// a custom allocator. Such a job may unmap the memory of a live tensor, so the recorder then reads
// no storage before an op of the job does.
inline std::atomic<bool> job_manages_device_memory = false;

// Saves, in a few launches, the state that a job reads step after step: weights, an optimizer's
// moments and running statistics. The copier lists the device storages that earlier windows read
// but did not compute. When a window first reads one of them, the copier copies them all, except
// for a large model's weights and optimizer state. The Saver owns the copier, and it is called
// under the recording's lock.
//
// The batched copy comes before most storages' first use in the window. So it serves as a storage's
// snapshot only while no recorded op has written to the storage since.
class BatchedCopier {
 public:
  using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

  BatchedCopier(Journal& journal, DeviceQueue& queue, Budget& budget, const ModelSizes& models)
      : journal_(journal), queue_(queue), budget_(budget), models_(models) {}

  // Offers the list a storage that an op reads on this stream. The storage is listed at once if
  // `recurs` says that it will be read again, and otherwise when a window soon after reads it too.
  // Returns true if the storage is small enough, the list has room, and it was not listed before.
  bool list(Tracked& tracked, uint32_t stream, bool recurs);

  void begin_window();

  // Returns whether a read of this storage on this stream starts the window's batched copy.
  [[nodiscard]] bool is_due(const Tracked& tracked, uint32_t stream) const {
    return tracked.batched_on == stream && stream != 0 && !is_done(stream);
  }

  // Returns the storages to copy on this stream. The stream is not due again in this window.
  std::vector<WeakStorage> choose(uint32_t stream, uint64_t window);

  // Queues the copies. The caller keeps the storages alive during the call.
  void copy_all(uint32_t stream, std::span<const c10::Storage> storages, StorageTable& table);

 private:
  struct Member {
    WeakStorage owner;
    Tracked* tracked;  // Valid until the owner expires.
  };

  [[nodiscard]] bool is_done(uint32_t stream) const {
    return stream < done_.size() && done_[stream];
  }
  bool copy_group(uint32_t stream, std::span<Tracked* const> members, bool first);

  Journal& journal_;
  DeviceQueue& queue_;
  Budget& budget_;
  const ModelSizes& models_;
  std::vector<Member> members_;
  std::vector<bool> done_;  // Whether each stream has had its batched copy in this window.
  uint64_t last_id_ = 0;
};

}  // namespace torchrepro::recorder
