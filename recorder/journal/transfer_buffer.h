#pragma once

#include <sys/mman.h>

#include <span>

#include "base/file.h"

namespace torchrepro::protocol {

// A mapping of the file in memory through which a job's bytes reach the collector. The collector
// creates the file, and the job's process or the reader of a dead device fills it.
class TransferBuffer {
 public:
  // The buffer has several slots, so that one slot is filled while another is written to disk.
  static constexpr int64_t kSlotSize = 2 << 20;
  static constexpr int64_t kSlots = 4;
  static constexpr int64_t kSize = kSlots * kSlotSize;

  // Throws std::system_error if the file cannot be mapped.
  explicit TransferBuffer(const Descriptor& file)
      : memory_(::mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)) {
    checked(memory_ == MAP_FAILED ? -1 : 0, "cannot map a buffer");
  }
  TransferBuffer(const TransferBuffer&) = delete;
  TransferBuffer& operator=(const TransferBuffer&) = delete;
  ~TransferBuffer() { ::munmap(memory_, kSize); }

  [[nodiscard]] std::span<std::byte> bytes() const {
    return {static_cast<std::byte*>(memory_), kSize};
  }

 private:
  void* memory_;
};

}  // namespace torchrepro::protocol
