#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <stdexcept>

#include "base/file.h"

// Lets one process read the GPU memory of another, through CUDA's driver. A fault kills a process's
// context but leaves its memory, so the memory can still be read in this way.
//
// The job's process describes its blocks of memory, and a process that has never used CUDA reads
// them. The driver is looked up at run time. Every function throws DriverError if a call fails.
namespace torchrepro::device::ipc {

class DriverError : public std::runtime_error {
 public:
  DriverError(const std::string& message, int status)
      : std::runtime_error(message), status_(status) {}

  // Returns true if the GPU has no room for a context, or allows only one process at a time.
  [[nodiscard]] bool is_gpu_occupied() const;

 private:
  int status_;
};

// One allocation of the driver: a segment of torch's default allocator, or one chunk of an
// expandable segment. A Block does not keep its memory alive.
struct Block {
  uint64_t address = 0;
  int64_t size = 0;
  int32_t gpu = 0;
  // A chunk has no handle, and is passed on as a descriptor instead. See `export_chunk`.
  bool has_handle = false;
  std::array<char, 64> handle{};
};

// Returns the block that holds this address. The GPU's context must exist and be alive, because the
// driver gives out no handle after a fault. The call does not wait for the GPU.
Block describe_block(int gpu, uint64_t address);

// Returns a descriptor for a chunk, which keeps the chunk alive after the process has exited. The
// call works after a fault too.
Descriptor export_chunk(const Block& block);

// Reads the blocks of another process. Its mappings last until this process exits.
class Reader {
 public:
  static int gpu_count();

  // Makes a context on this GPU, which takes some hundreds of megabytes there. The GPU may differ
  // from the GPU of the blocks, if the two can access each other's memory.
  explicit Reader(int gpu);

  // Copies from `address` on, which must lie in the block. `chunk` is the block's descriptor, if
  // the block has no handle.
  void read(const Block& block, int chunk, uint64_t address, std::span<std::byte> into);

 private:
  [[nodiscard]] uint64_t map_chunk(const Block& block, int chunk) const;

  int device_ = 0;
  void* context_ = nullptr;
  std::map<uint64_t, uint64_t> mapped_;  // Maps a block's address to its address in this process.
};

}  // namespace torchrepro::device::ipc
