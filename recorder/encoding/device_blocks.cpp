#include "recorder/encoding/device_blocks.h"

#include "base/debug_log.h"

namespace torchrepro::recorder {

void DeviceBlocks::add(OfDevice& known, const Tracked& tracked, c10::Device device) {
  if (tracked.impl().device() == device && tracked.data == address_of(tracked.impl()))
    add(known, {tracked.data, tracked.impl().nbytes()}, device);
}

void DeviceBlocks::add(OfDevice& known, std::span<const std::byte> memory, c10::Device device) {
  if (!known.error.empty() || memory.data() == nullptr) return;
  auto address = reinterpret_cast<uint64_t>(memory.data());
  try {
    // A storage in an expandable segment may span many chunks.
    for (const uint64_t end = address + memory.size(); address < end;) {
      auto found = known.blocks.upper_bound(address);
      if (found == known.blocks.end() || found->second.address > address) {
        const auto block = device::ipc::describe_block(device.index(), address);
        found = known.blocks.insert_or_assign(block.address + block.size, block).first;
      }
      address = found->first;
    }
  } catch (const device::ipc::DriverError& error) {
    // A job may unmap the memory of a living tensor, so the other storages are still tried.
    debug_log("a block of {} has no handle: {}", device.str(), error.what());
  }
}

void DeviceBlocks::update(c10::Device device, bool always) {
  OfDevice& known = devices_[device];
  if (!known.error.empty()) return;
  const auto counts = device.is_cuda() ? device::block_counts(device) : std::nullopt;
  if (!counts) {
    known.error = "its memory does not come from PyTorch's caching allocator for CUDA";
    return;
  }
  if (!always && *counts == known.counts && storages_.entries().size() == known.table_size) return;
  if (counts->freed != known.counts.freed) known = {};
  for (const Tracked& tracked : storages_.entries()) {
    if (tracked.id > known.last_storage && tracked.owner && !tracked.owner->expired())
      add(known, tracked, device);
  }
  known.counts = *counts;
  known.last_storage = storages_.last_id();
  known.table_size = storages_.entries().size();
}

void DeviceBlocks::add_before_op(c10::Device device, const std::vector<Use>& uses) {
  update(device, /*always=*/false);
  OfDevice& known = devices_[device];
  for (const Use& use : uses) add(known, *use.tracked, device);
}

void DeviceBlocks::add_memory(c10::Device device, std::span<const std::byte> memory) {
  add(devices_[device], memory, device);
}

void DeviceBlocks::add_all(c10::Device device) { update(device, /*always=*/true); }

DeviceBlocks::Listing DeviceBlocks::list() const {
  Listing listing;
  for (const auto& [device, known] : devices_) {
    for (const auto& [end, block] : known.blocks) listing.blocks.push_back(block);
    if (!known.error.empty()) {
      listing.error = known.error;
    } else if (device::block_counts(device).value_or(known.counts).freed != known.counts.freed) {
      listing.last_storage = std::min(listing.last_storage, known.last_storage);
    }
  }
  return listing;
}

}  // namespace torchrepro::recorder
