// The driver's calls with which one process reads the blocks that another got from cudaMalloc.
#include <sys/mman.h>

#include <cstring>

#include "driver.h"
#include "memory.h"

using namespace simcuda;

static_assert(sizeof(Location) <= sizeof(CUipcMemHandle));

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* size, CUdeviceptr address) {
  return driver_call(__func__, Needs::kContext, [&] {
    const Block* block = overlapping(as_pointer(address));
    require(block != nullptr, cudaErrorSymbolNotFound);
    if (start != nullptr) *start = as_address(block->start);
    if (size != nullptr) *size = block->size;
  });
}

// Any address in a block gives the handle of the whole block.
CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return driver_call(__func__, Needs::kContext, [&] {
    const Block* block = overlapping(as_pointer(address));
    require(block != nullptr && block->kind == Kind::kDevice && block->origin == Origin::kRuntime);
    const Location location = block->backing->publish();
    *handle = {};
    std::memcpy(handle->reserved, &location, sizeof location);
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return driver_call(__func__, Needs::kContext, [&] {
    Location location;
    std::memcpy(&location, handle.reserved, sizeof location);
    const auto backing = Backing::open(location);
    require(backing->gpu() == gpu_of(current_device()) ||
            flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    *address = as_address(add_device_block(backing, Origin::kIpc));
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return driver_call(__func__, Needs::kContext, [&] {
    const auto found = blocks().find(as_pointer(address));
    require(found != blocks().end() && found->second.origin == Origin::kIpc);
    ::munmap(found->second.start, found->second.size);
    blocks().erase(found);
  });
}
