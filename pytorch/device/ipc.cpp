#include "pytorch/device/ipc.h"

#include <fmt/format.h>

#include "pytorch/device/cuda.h"

namespace torchrepro::device::ipc {
namespace {

// These constants and structs are part of the driver's ABI, and do not change between releases.
constexpr int kOutOfMemory = 2;
constexpr int kDeviceUnavailable = 46;
constexpr int kNotFound = 500;
constexpr int kPosixDescriptor = 1;
constexpr unsigned kEnablePeerAccess = 1;
constexpr uint64_t kNoFlags = 0;

struct MemoryHandle {
  std::array<char, 64> bytes;
};

struct AccessRule {
  int location_type = 1;  // A device.
  int device = 0;
  int flags = 3;  // Read and write.
};

// Calls a function of the driver, and returns its status.
template <typename... Arguments>
int try_call(const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<int (*)(Arguments...)>(cuda::driver_function(name));
  return function != nullptr ? function(arguments...) : kNotFound;
}

template <typename... Arguments>
void call(const char* name, Arguments... arguments) {
  const int status = try_call(name, arguments...);
  if (status == 0) return;
  const char* text = "NVIDIA's driver was not found";
  try_call("cuGetErrorString", status, &text);
  throw DriverError(fmt::format("{}: {}", name, text != nullptr ? text : "unknown error"), status);
}

// Makes a GPU's existing context current on this thread, which may have never used the driver.
class CurrentContext {
 public:
  explicit CurrentContext(int gpu) {
    call("cuDeviceGet", &device_, gpu);
    call("cuDevicePrimaryCtxRetain", &context_, device_);
    call("cuCtxPushCurrent_v2", context_);
  }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext() {
    try_call("cuCtxPopCurrent_v2", &context_);
    try_call("cuDevicePrimaryCtxRelease_v2", device_);
  }

 private:
  int device_ = 0;
  void* context_ = nullptr;
};

}  // namespace

bool DriverError::is_gpu_occupied() const {
  return status_ == kOutOfMemory || status_ == kDeviceUnavailable;
}

Block describe_block(int gpu, uint64_t address) {
  const cuda::RelaxedCaptureMode relaxed_capture;
  const CurrentContext context(gpu);
  Block block{.gpu = gpu};
  call("cuMemGetAddressRange_v2", &block.address, &block.size, address);
  block.has_handle = try_call("cuIpcGetMemHandle", block.handle.data(), block.address) == 0;
  return block;
}

Descriptor export_chunk(const Block& block) {
  uint64_t allocation = 0;
  call("cuMemRetainAllocationHandle", &allocation, block.address);
  int descriptor = -1;
  try {
    call("cuMemExportToShareableHandle", &descriptor, allocation, kPosixDescriptor, kNoFlags);
  } catch (const DriverError&) {
    try_call("cuMemRelease", allocation);
    throw;
  }
  try_call("cuMemRelease", allocation);
  return Descriptor(descriptor);
}

int Reader::gpu_count() {
  int count = 0;
  call("cuInit", 0U);
  call("cuDeviceGetCount", &count);
  return count;
}

Reader::Reader(int gpu) {
  call("cuInit", 0U);
  call("cuDeviceGet", &device_, gpu);
  call("cuDevicePrimaryCtxRetain", &context_, device_);
}

uint64_t Reader::map_chunk(const Block& block, int chunk) const {
  uint64_t allocation = 0;
  uint64_t address = 0;
  const AccessRule rule{.device = device_};
  call("cuMemImportFromShareableHandle", &allocation, intptr_t{chunk}, kPosixDescriptor);
  call("cuMemAddressReserve", &address, block.size, size_t{0}, uint64_t{0}, kNoFlags);
  call("cuMemMap", address, block.size, size_t{0}, allocation, kNoFlags);
  call("cuMemSetAccess", address, block.size, &rule, size_t{1});
  return address;
}

void Reader::read(const Block& block, int chunk, uint64_t address, std::span<std::byte> into) {
  call("cuCtxSetCurrent", context_);
  uint64_t& mapped = mapped_[block.address];
  if (mapped == 0 && block.has_handle) {
    call("cuIpcOpenMemHandle_v2", &mapped, MemoryHandle{block.handle}, kEnablePeerAccess);
  } else if (mapped == 0) {
    mapped = map_chunk(block, chunk);
  }
  call("cuMemcpyDtoH_v2", into.data(), mapped + (address - block.address), into.size());
}

}  // namespace torchrepro::device::ipc
