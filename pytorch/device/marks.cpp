#include "pytorch/device/marks.h"

#include <c10/core/DeviceGuard.h>

#include "pytorch/compat.h"
#include "pytorch/device/cuda.h"

namespace torchrepro::device {

MarkResult start_mark(uint32_t* word, uint32_t value, c10::Stream stream) {
  if (stream.device_type() != c10::kCUDA) return MarkResult::kRefused;
  static auto* const address_on_device = reinterpret_cast<int (*)(uint64_t*, void*, unsigned)>(
      cuda::driver_function("cuMemHostGetDevicePointer_v2"));
  static auto* const write = reinterpret_cast<int (*)(void*, uint64_t, uint32_t, unsigned)>(
      cuda::driver_function("cuStreamWriteValue32_v2"));
  if (address_on_device == nullptr || write == nullptr) return MarkResult::kRefused;
  const c10::DeviceGuard guard(stream.device());
  // On some systems, a device sees pinned memory at another address than the host does.
  uint64_t address = 0;
  int status = address_on_device(&address, word, 0);
  if (status == 0) status = write(compat::native_handle(stream), address, value, 0);
  // The driver numbers the faults of kernels from 700 to 799.
  return status == 0         ? MarkResult::kQueued
         : status / 100 == 7 ? MarkResult::kDeviceIsDead
                             : MarkResult::kRefused;
}

}  // namespace torchrepro::device
