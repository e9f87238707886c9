#pragma once

#include <c10/core/Stream.h>

#include <cstdint>

// Has a CUDA stream write a number into pinned memory, with no kernel and no copy. The recorder's
// DeviceQueue calls this function on the job's threads.
namespace torchrepro::device {

enum class MarkResult : uint8_t {
  kQueued,
  kDeviceIsDead,
  kRefused,  // Nothing was queued, and the device is unharmed.
};

// Queues a write of `value` to `word`, behind all earlier work on the stream. The stream need not
// be current. If the stream is capturing a CUDA graph, every launch of the graph writes the value.
MarkResult start_mark(uint32_t* word, uint32_t value, c10::Stream stream);

}  // namespace torchrepro::device
