#pragma once

#include <c10/core/Stream.h>

#include <span>
#include <unordered_map>

// The only device memory that the recorder holds. The recorder's DeviceQueue owns one Scratch, and
// calls it on the job's threads under the recording's lock. It is not thread-safe.
namespace torchrepro::device {

class ExtremesSearch;

// A range of device memory. The host must not dereference it.
using DeviceBytes = std::span<const std::byte>;

// Each `start_` function queues work on the given stream, and throws c10::Error if that fails. The
// stream must be current, unless the function says otherwise.
class Scratch {
 public:
  // The limits of one batched copy. The count is how many inputs one launch of torch's `cat` takes.
  static constexpr int64_t kMaxBatchedBytes = 2 << 20;
  static constexpr size_t kMaxBatchedStorages = 128;

  explicit Scratch(int64_t fence_value) : fence_value_(fence_value) {}

  // Allocates the little memory that fences and extremes need. Call it early, before the job's
  // caching allocator can fill the device.
  void reserve(c10::Device device);

  // Queues a copy of the fence value to `word`, which is pinned memory. Once `word` holds that
  // value, the stream's earlier work has completed. An event would not do, because events cannot be
  // queried after a device fault. The stream need not be current.
  void start_fence(int64_t* word, c10::Stream stream);

  // Queues the search, and a copy of its result to `to`, which is pinned memory.
  void start_extremes(std::span<std::byte> to, const ExtremesSearch& search, c10::Stream stream);

  // Returns true if the stream has memory for batched copies. The first call for a stream tries to
  // allocate that memory.
  bool can_batch(c10::Stream stream);

  // Queues one launch that concatenates the parts in device memory, and returns their address. The
  // bytes stay valid until the stream's next batched copy. `can_batch` must have returned true.
  const std::byte* start_batched_copy(std::span<const DeviceBytes> parts, c10::Stream stream);

 private:
  struct Slots {
    std::byte* first = nullptr;
    size_t taken = 0;
  };

  std::byte* slot_of(c10::Stream stream);

  int64_t fence_value_;
  std::unordered_map<c10::Device, Slots> devices_;
  std::unordered_map<c10::Stream, std::byte*> slots_;
  std::unordered_map<c10::Stream, std::byte*> batch_areas_;  // Null if a stream got no memory.
};

}  // namespace torchrepro::device
