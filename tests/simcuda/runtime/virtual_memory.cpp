// The driver's virtual memory management, on which torch builds its expandable segments. A chunk of
// memory is created apart from its address, and then mapped into a reserved range.
#include <sys/mman.h>

#include <algorithm>
#include <vector>

#include "driver.h"
#include "memory.h"

using namespace simcuda;

namespace {

constexpr size_t kGranularity = size_t{2} << 20;

// A chunk stays in the table while the program holds its handle or has it mapped.
struct Chunk {
  std::shared_ptr<Backing> backing;
  int device;
  bool exportable;
  int references = 1;
};

// The chunks' bytes are mapped into `shadow` as the chunks lie in the range, so that a tensor which
// spans several chunks is contiguous on the host too.
struct Reservation {
  size_t size;
  char* shadow;
};

auto& chunks() {
  static auto* const all = new std::map<CUmemGenericAllocationHandle, Chunk>;
  return *all;
}

auto& reservations() {
  static auto* const all = new std::map<CUdeviceptr, Reservation>;
  return *all;
}

CUmemGenericAllocationHandle handle_of(const std::shared_ptr<Backing>& backing) {
  return reinterpret_cast<CUmemGenericAllocationHandle>(backing.get());
}

CUmemGenericAllocationHandle add_chunk(const Chunk& chunk) {
  return chunks().emplace(handle_of(chunk.backing), chunk).first->first;
}

Chunk& chunk_of(CUmemGenericAllocationHandle handle) {
  const auto found = chunks().find(handle);
  require(found != chunks().end() && found->second.references > 0);
  return found->second;
}

void erase_if_unused(CUmemGenericAllocationHandle handle) {
  const Chunk& chunk = chunks().at(handle);
  if (chunk.references == 0 && chunk.backing.use_count() == 1) chunks().erase(handle);
}

// Takes addresses and no memory. If a place is given, whatever was mapped there is replaced.
char* reserve(size_t size, char* place = nullptr) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (place ? MAP_FIXED : 0);
  void* memory = ::mmap(place, size, PROT_NONE, flags, -1, 0);
  require(memory != MAP_FAILED, cudaErrorMemoryAllocation);
  return static_cast<char*>(memory);
}

// Returns the mapped chunks that make up exactly this range.
std::vector<Block*> mapped_in(CUdeviceptr address, size_t size) {
  std::vector<Block*> found;
  const char* next = as_pointer(address);
  while (next < as_pointer(address + size)) {
    Block* block = found.emplace_back(overlapping(next));
    require(block != nullptr && block->origin == Origin::kMapped && block->start == next);
    next += block->size;
  }
  require(size > 0 && next == as_pointer(address + size));
  return found;
}

}  // namespace

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* /*wanted*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return driver_call(__func__, Needs::kDriver, [&] { *granularity = kGranularity; });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* wanted, unsigned long long /*flags*/) {
  return driver_call(__func__, Needs::kLiveDevices, [&] {
    require(size > 0 && size % kGranularity == 0);
    require(wanted->location.type == CU_MEM_LOCATION_TYPE_DEVICE, cudaErrorNotSupported);
    const auto types = wanted->requestedHandleTypes;
    require(types <= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, cudaErrorNotPermitted);
    const int device = wanted->location.id;
    *handle = add_chunk(
        {Backing::allocate(gpu_of(device), size), device, types != CU_MEM_HANDLE_TYPE_NONE});
    count("bytes_allocated", size);
  });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  return driver_call(__func__, Needs::kDriver, [&] {
    const Block* block = overlapping(address);
    require(block != nullptr && block->origin == Origin::kMapped);
    *handle = handle_of(block->backing);
    ++chunks().at(*handle).references;
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return driver_call(__func__, Needs::kDriver, [&] {
    --chunk_of(handle).references;
    erase_if_unused(handle);
  });
}

CUresult cuMemExportToShareableHandle(void* descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type,
                                      unsigned long long /*flags*/) {
  return driver_call(__func__, Needs::kDriver, [&] {
    const Chunk& chunk = chunk_of(handle);
    require(chunk.exportable && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    *static_cast<int*>(descriptor) = chunk.backing->export_descriptor();
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* descriptor,
                                        CUmemAllocationHandleType type) {
  return driver_call(__func__, Needs::kLiveDevices, [&] {
    require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    const auto number = static_cast<int>(reinterpret_cast<intptr_t>(descriptor));
    *handle = add_chunk({Backing::import_descriptor(number), current_device(), false});
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment,
                             CUdeviceptr /*hint*/, unsigned long long /*flags*/) {
  return driver_call(__func__, Needs::kLiveDevices, [&] {
    require(size > 0 && size % kGranularity == 0);
    alignment = std::max(alignment, kGranularity);
    // The shadow lies right behind the range, so one mapping holds both.
    char* const mapping = reserve(2 * size + alignment);
    const size_t skipped = (alignment - as_address(mapping) % alignment) % alignment;
    char* const start = mapping + skipped;
    if (skipped > 0) ::munmap(mapping, skipped);
    ::munmap(start + 2 * size, alignment - skipped);
    *address = as_address(start);
    reservations()[*address] = {size, start + size};
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  return driver_call(__func__, Needs::kLiveDevices, [&] {
    const auto found = reservations().find(address);
    require(found != reservations().end() && found->second.size == size &&
            overlapping(as_pointer(address), size) == nullptr);
    ::munmap(as_pointer(address), 2 * size);
    reservations().erase(found);
  });
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long /*flags*/) {
  return driver_call(__func__, Needs::kLiveDevices, [&] {
    const Chunk& chunk = chunk_of(handle);
    require(offset == 0 && size == chunk.backing->size(), cudaErrorNotSupported);
    const auto after = reservations().upper_bound(address);
    require(after != reservations().begin() && address % kGranularity == 0);
    const auto& [first, reservation] = *std::prev(after);
    char* const start = as_pointer(address);
    require(address + size <= first + reservation.size && overlapping(start, size) == nullptr);
    // With an old size of 0, mremap maps the same pages a second time.
    char* const bytes = reservation.shadow + (address - first);
    require(
        ::mremap(chunk.backing->bytes(), 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, bytes) == bytes,
        cudaErrorMemoryAllocation);
    blocks()[start] = {start, size,          Kind::kDevice,   chunk.device,
                       bytes, chunk.backing, Origin::kMapped, false};
  });
}

// Access is not kept apart by device: the last description holds for all of them.
CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* descriptions,
                        size_t number) {
  return driver_call(__func__, Needs::kLiveDevices, [&] {
    require(number > 0);
    const CUmemAccessDesc& last = descriptions[number - 1];
    require(last.location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    require_device(last.location.id);
    for (Block* block : mapped_in(address, size)) {
      block->accessible = last.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
    }
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  return driver_call(__func__, Needs::kLiveDevices, [&] {
    for (const Block* block : mapped_in(address, size)) {
      const auto handle = handle_of(block->backing);
      reserve(block->size, block->bytes);
      blocks().erase(block->start);
      erase_if_unused(handle);
    }
  });
}
