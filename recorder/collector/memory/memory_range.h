#pragma once

#include <cstdint>

namespace torchrepro::collector {

// Some bytes in a job's address space.
struct MemoryRange {
  static constexpr int kHost = -1;

  int gpu = kHost;  // The GPU's number, as the job counts its GPUs.
  uint64_t address = 0;
  int64_t size = 0;

  [[nodiscard]] bool is_on_host() const { return gpu == kHost; }
  [[nodiscard]] uint64_t end() const { return address + size; }
  [[nodiscard]] bool overlaps(const MemoryRange& other) const {
    return address < other.end() && other.address < end() && gpu == other.gpu;
  }
  [[nodiscard]] bool contains(const MemoryRange& other) const {
    return address <= other.address && other.end() <= end() && gpu == other.gpu;
  }
};

}  // namespace torchrepro::collector
