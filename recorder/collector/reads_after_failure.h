#pragma once

#include <chrono>
#include <deque>

#include "recorder/collector/assemble.h"

namespace torchrepro::collector {

// Asks a failed process, which waits meanwhile, for tensors that its journal lacks, such as large
// weights. It has a budget of bytes and of time, since the job keeps its devices until this is
// done. It must outlive the blobs that it makes.
class ReadsAfterFailure {
 public:
  explicit ReadsAfterFailure(int socket) : socket_(socket) {}

  // For `assemble`. Its blobs read as lost until they are granted.
  MissingBytesReader reader();

  // Grants as many as fit the budget and this free space, those of the latest ops first.
  void grant(int64_t free_bytes);

 private:
  struct Wanted {
    journal::Version version;
    journal::StridedBytes region;
    bool granted = false;
  };

  bool read(const Wanted& wanted, int64_t skip, std::span<std::byte> into);

  int socket_;
  std::deque<Wanted> wanted_;
  std::chrono::steady_clock::time_point deadline_;
  bool answering_ = true;
};

}  // namespace torchrepro::collector
