#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "pytorch/device/device.h"
#include "pytorch/device/ipc.h"
#include "recorder/encoding/encoder.h"

namespace torchrepro::recorder {

// Keeps a handle for each block of GPU memory that holds a tensor of the job, so that another
// process can read the memory after a fault. The handles must be taken before the fault.
//
// The allocator's counters show when it has got or freed a block, so a steady job makes no driver
// call here. The Recording owns this object, and calls it under the recording's lock.
class DeviceBlocks {
 public:
  explicit DeviceBlocks(const StorageTable& storages) : storages_(storages) {}

  // Call this before an op that may fault, with the op's tensors.
  void add_before_op(c10::Device device, const std::vector<Use>& uses);

  // Adds the blocks of all living storages on the device. Call this when a window ends.
  void add_all(c10::Device device);

  // Adds the blocks of memory that no living storage owns, such as the pool of a CUDA graph.
  void add_memory(c10::Device device, std::span<const std::byte> memory);

  struct Listing {
    std::vector<device::ipc::Block> blocks;
    // If the allocator has freed blocks since the handles were taken, new blocks may lie at the old
    // addresses. The handles are then valid only for the storages with ids up to this one.
    uint64_t last_storage = UINT64_MAX;
    std::string error;  // Why some block has no entry, if that is known.
  };
  [[nodiscard]] Listing list() const;

 private:
  struct OfDevice {
    std::map<uint64_t, device::ipc::Block> blocks;  // The key is the address of a block's end.
    device::BlockCounts counts;
    uint64_t last_storage = 0;  // The blocks of the storages up to this id have been added.
    size_t table_size = 0;      // The size of the storage table at that time.
    std::string error;
  };

  static void add(OfDevice& known, std::span<const std::byte> memory, c10::Device device);
  void update(c10::Device device, bool always);
  static void add(OfDevice& known, const Tracked& tracked, c10::Device device);

  const StorageTable& storages_;
  std::unordered_map<c10::Device, OfDevice> devices_;
};

}  // namespace torchrepro::recorder
