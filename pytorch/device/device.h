#pragma once

#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <string>

// The interface to an accelerator of any type. The recorder calls it on the job's threads, and
// replays and `doctor` call it in child processes. Nothing here reads a device pointer from the
// host.
namespace torchrepro::device {

// Initialises the first device of this process's accelerator, if it has one that works.
std::optional<c10::Device> open_accelerator();

// Creates no context on any other device.
c10::Stream current_stream(c10::Device device);

// Whether another library has made the stream, and so may destroy it. torch keeps its own for good.
bool is_external(c10::Stream stream);

// Whether work on this stream goes into a graph instead of being run.
bool is_capturing(c10::Stream stream);

// Lets copies into this memory run asynchronously. Returns false if that fails, and clears the
// error so that the job does not see it.
bool pin(std::span<std::byte> memory, c10::Device device);

// Memory that is never freed, and that torch's allocator does not know of, where it might count
// against the job or land in a graph's private pool. Throws c10::Error if there is none.
std::byte* allocate_permanent(size_t size, c10::Device device);

// Queues a copy on the current stream, into memory that one call of `pin` covered.
void start_copy_to_host(std::span<std::byte> to, const void* from, c10::Device device);

void copy_to_host(std::span<std::byte> to, const void* from, c10::Device device);

// Waits for the device. Returns its error if it has one.
std::optional<std::string> wait(c10::Device device);

// Waits for the current stream, but not for ever: a collective may never finish.
struct Health {
  bool idle = false;
  std::string error;
};
Health check_health(c10::Device device, std::chrono::milliseconds timeout);

struct MemoryUse {
  int64_t allocated;
  int64_t peak;
  int64_t reserved;
};

// From the allocator's own counts, so it also works after a device fault. Nothing if it keeps none.
std::optional<MemoryUse> memory_use(c10::Device device);

// The error's message, without the C++ backtrace that c10 adds.
std::string message_of(const std::exception& error);

}  // namespace torchrepro::device
