#pragma once

#include <chrono>
#include <deque>

#include "formats/blob.h"
#include "recorder/journal/journal_layout.h"

namespace torchrepro::collector {

// Reads from a storage as it was at `version`. `bytes` selects some runs of the storage, and `into`
// is filled from the concatenation of those runs, starting `skip` bytes in. Returns false if the
// source cannot give exactly these bytes, for example because the storage has since been freed or
// written to.
using MemorySource =
    std::function<bool(const journal::Version& version, const journal::StridedBytes& bytes,
                       int64_t skip, std::span<std::byte> into)>;

// Fills in the snapshots that a journal lacks from a MemorySource, within a budget of bytes and of
// time. The budget exists because the failed job holds on to its devices until the reads are done.
//
// The CaptureWriter uses one object for each capture, in three stages:
// 1. `assemble` calls `add_missing` for each missing snapshot. Nothing is read yet.
// 2. `grant` chooses the snapshots that fit the budget.
// 3. The file writer reads the blobs a chunk at a time, so no tensor is ever held whole.
//
// This object must outlive every read of its blobs.
class ReadsAfterFailure {
 public:
  static constexpr std::chrono::seconds kDefaultTimeLimit{20};

  explicit ReadsAfterFailure(MemorySource source) : source_(std::move(source)) {}
  ReadsAfterFailure(const ReadsAfterFailure&) = delete;
  ReadsAfterFailure& operator=(const ReadsAfterFailure&) = delete;

  // Returns a blob for these bytes of a storage. A read of the blob throws BlobLost if the bytes
  // were not granted, if the time is up, or if the source cannot give them.
  Blob add_missing(const journal::Version& version, const journal::StridedBytes& bytes);

  // Grants as many snapshots as fit in 4 GiB and in a quarter of the free disk space, and starts
  // the clock. The snapshots that were added last have priority, since they are nearest the
  // failure.
  void grant(int64_t free_disk_bytes, std::chrono::seconds time_limit = kDefaultTimeLimit);

 private:
  struct Missing {
    journal::Version version;
    journal::StridedBytes bytes;
    bool is_granted = false;
  };

  bool read(const Missing& missing, int64_t skip, std::span<std::byte> into);

  MemorySource source_;
  std::deque<Missing> missing_;  // The blobs point to these elements, which a deque never moves.
  std::chrono::steady_clock::time_point deadline_;
};

}  // namespace torchrepro::collector
