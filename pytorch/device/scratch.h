#pragma once

#include <c10/core/Stream.h>

#include <span>
#include <unordered_map>

namespace torchrepro::device {

class ExtremesSearch;

// Device memory that is not read from the host.
using DeviceBytes = std::span<const std::byte>;

// The only device memory that the recorder holds. Its DeviceQueue owns one, and calls it under the
// recording's lock. Work is queued on the given stream, which must be current unless it says
// otherwise, and throws c10::Error. Not thread-safe.
class Scratch {
 public:
  // What one launch can gather. The count is that of torch's `cat` kernel.
  static constexpr int64_t kMostBatchedBytes = 2 << 20;
  static constexpr size_t kMostBatchedStorages = 128;

  explicit Scratch(int64_t mark) : mark_(mark) {}

  // Takes the few bytes that marks and extremes need, before the job's cache can fill the device.
  void reserve(c10::Device device);

  // Events cannot be queried after a fault, so progress is a word of pinned memory that the stream
  // itself sets to the mark. The stream need not be current.
  void start_fence(int64_t* word, c10::Stream stream);

  // The result goes to pinned memory.
  void start_extremes(std::span<std::byte> to, const ExtremesSearch& search, c10::Stream stream);

  // Whether this stream has memory to gather in, or can be given some now.
  bool can_batch(c10::Stream stream);

  // Joins the parts, end to end. They stay at the returned address until the stream's next gather.
  const std::byte* start_batched_copy(std::span<const DeviceBytes> parts, c10::Stream stream);

 private:
  struct Slots {
    std::byte* first = nullptr;
    size_t taken = 0;
  };

  std::byte* slot_of(c10::Stream stream);

  int64_t mark_;
  std::unordered_map<c10::Device, Slots> devices_;
  std::unordered_map<c10::Stream, std::byte*> slots_;
  std::unordered_map<c10::Stream, std::byte*> batch_areas_;  // Null where there was no room.
};

}  // namespace torchrepro::device
