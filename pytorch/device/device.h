#pragma once

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <string>

// The interface to an accelerator of any type. The recorder calls it on the job's threads, and
// replays and `doctor` call it in child processes. No function here dereferences a device pointer
// on the host.
namespace torchrepro::device {

// Initialises and returns the first device of the accelerator. Returns nullopt if no device works.
std::optional<c10::Device> open_accelerator();

// Returns the device's current stream, without creating a context on any other device.
c10::Stream current_stream(c10::Device device);

// Returns true if another library made the stream, and so may destroy it at any time. torch never
// destroys the streams that it makes.
bool is_external(c10::Stream stream);

// Returns true if work on this stream is being captured in a CUDA graph, and so does not run.
bool is_capturing(c10::Stream stream);

// Pins host memory, so that copies into it run asynchronously. On failure it returns false, and
// clears the error so that the job does not see it.
bool pin(std::span<std::byte> memory, c10::Device device);

// Allocates device memory that is never freed. On CUDA it bypasses torch's allocator, which would
// count the memory as the job's and might put it in a CUDA graph's private pool. Throws c10::Error
// if the allocation fails.
std::byte* allocate_permanent(size_t size, c10::Device device);

// Queues a copy on the current stream. `to` must lie within the memory of a single call of `pin`.
void start_copy_to_host(std::span<std::byte> to, const void* from, c10::Device device);

// Copies on the current stream, and waits until the copy has completed.
void copy_to_host(std::span<std::byte> to, const void* from, c10::Device device);

// Copies from a GPU on a stream that the job does not use, and waits until the copy has completed.
// The copy works even while the job's streams wait for another rank.
void copy_beside_job(std::span<std::byte> to, const void* from, c10::Device device);

// Waits for all work on the device. Returns the device's error, if it reports one.
std::optional<std::string> wait(c10::Device device);

struct Health {
  bool idle = false;  // The stream finished its work within the timeout.
  std::string error;  // Empty unless the device reported an error.
};

// Wait for a stream, or for the device's current stream. The wait has a timeout, because a
// collective may never finish.
Health check_health(c10::Stream stream, std::chrono::milliseconds timeout);
Health check_health(c10::Device device, std::chrono::milliseconds timeout);

// The statistics of torch's caching allocator, in bytes.
struct MemoryUse {
  int64_t allocated;
  int64_t peak;
  int64_t reserved;
};

// Reads only the allocator's counters, so it also works after a device fault. Returns nullopt if
// the allocator keeps no counters, or is not initialised.
std::optional<MemoryUse> memory_use(c10::Device device);

// How many blocks torch's caching allocator has got from the driver so far, and how many it has
// given back.
struct BlockCounts {
  int64_t allocated = 0;
  int64_t freed = 0;

  bool operator==(const BlockCounts&) const = default;
};

// Works after a device fault too. Returns nullopt if the job uses another allocator.
std::optional<BlockCounts> block_counts(c10::Device device);

// Has the allocator of this kind of device give its unused blocks back to the driver.
void free_cached_blocks(c10::Device device);

// Returns the error's message, without the C++ backtrace that c10 adds.
std::string message_of(const std::exception& error);

}  // namespace torchrepro::device
