#pragma once

#include <c10/core/Storage.h>

#include <atomic>

#include "recorder/encoding/storage_table.h"
#include "recorder/journal/device_queue.h"
#include "recorder/snapshots/budget.h"

namespace torchrepro::recorder {

// Set for good once the job manages some device memory by itself, in a pool or an allocator of its
// own. It may then unmap the memory of a tensor that lives, so nothing is read before the job's own
// op reads it.
inline std::atomic<bool> job_manages_device_memory = false;

// Copies the state that a job reads step after step in a few launches: weights, an optimizer's
// moments, running statistics. It lists the device storages that earlier windows read without
// having computed them, and copies them all when a window first reads any of them.
//
// That is before most of them are first used, so a copy counts only while no recorded op has
// written to the storage since. Called under the recording's lock.
class BatchedCopier {
 public:
  using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

  BatchedCopier(Journal& journal, DeviceQueue& queue, Budget& budget)
      : journal_(journal), queue_(queue), budget_(budget) {}

  // Adds a storage that an op on this stream reads to the list: at once if `recurs` says that it
  // will be read again, or else when a window soon after reads it too. Returns whether it is small
  // enough, the list has room, and it was not listed before.
  bool list(Tracked& tracked, uint32_t stream, bool recurs);

  void begin_window();

  // Whether reading this storage on this stream is what starts the window's gather.
  [[nodiscard]] bool is_due(const Tracked& tracked, uint32_t stream) const {
    return tracked.batched_on == stream && stream != 0 && !is_done(stream);
  }

  // The storages to gather on the stream now. It is not due again in this window.
  std::vector<WeakStorage> choose(uint32_t stream, uint64_t window);

  // Queues the copies. The caller keeps the storages alive until it has returned.
  void gather(uint32_t stream, std::span<const c10::Storage> storages, StorageTable& table);

 private:
  struct Member {
    WeakStorage owner;
    Tracked* tracked;  // Valid until the owner expires.
  };

  [[nodiscard]] bool is_done(uint32_t stream) const {
    return stream < done_.size() && done_[stream];
  }
  bool copy(uint32_t stream, std::span<Tracked* const> members, bool first);

  Journal& journal_;
  DeviceQueue& queue_;
  Budget& budget_;
  std::vector<Member> members_;
  std::vector<bool> done_;  // For each stream.
  uint64_t last_id_ = 0;
};

}  // namespace torchrepro::recorder
