#include "pytorch/device/device.h"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/core/Tensor.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "pytorch/compat.h"
#include "pytorch/device/cuda.h"
#include "pytorch/device/tensors.h"

namespace torchrepro::device {
namespace {

void copy(std::span<std::byte> to, const void* from, c10::Device device, bool non_blocking) {
  const Unobserved unobserved;
  const auto size = static_cast<int64_t>(to.size());
  borrow_bytes(to.data(), size, c10::kCPU).copy_(borrow_bytes(from, size, device), non_blocking);
}

c10::DeviceAllocator* allocator_of(c10::Device device) {
  auto* allocator = dynamic_cast<c10::DeviceAllocator*>(c10::GetAllocator(device.type()));
  return allocator != nullptr && allocator->initialized() ? allocator : nullptr;
}

}  // namespace

std::optional<c10::Device> open_accelerator() {
  cuda::load_torch_kernels();
  try {
    const auto type = at::accelerator::getAccelerator();
    if (!type || at::accelerator::deviceCount() == 0) return std::nullopt;
    at::globalContext().lazyInitDevice(*type);
    return c10::Device(*type, 0);
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

c10::Stream current_stream(c10::Device device) {
  const auto* backend = c10::impl::getDeviceGuardImpl(device.type());
  static std::atomic<bool> looked_up = false;
  if (looked_up.load(std::memory_order_relaxed)) [[likely]]
    return backend->getStream(device);
  // c10's first lookup asks the current device for its stream priorities, which creates a context
  // there. The guard makes sure that this is `device`.
  const c10::DeviceGuard guard(device);
  const auto stream = backend->getStream(device);
  looked_up = true;
  return stream;
}

bool is_external(c10::Stream stream) {
  // c10 sets the lowest bit in the ids of its pooled streams. An external stream's id is its
  // address.
  return stream.device_type() == c10::kCUDA && stream.id() != 0 && stream.id() % 2 == 0;
}

bool is_capturing(c10::Stream stream) {
  if (stream.device_type() != c10::kCUDA) return false;
  const c10::DeviceGuard guard(stream.device());
  return cuda::is_capturing(compat::native_handle(stream));
}

bool pin(std::span<std::byte> memory, c10::Device device) {
  // c10 cannot pin existing memory, so support for another device type must be added here.
  if (!device.is_cuda()) return true;
  const c10::DeviceGuard guard(device);
  return cuda::register_host_memory(memory);
}

std::byte* allocate_permanent(size_t size, c10::Device device) {
  const c10::DeviceGuard guard(device);
  if (!device.is_cuda()) {
    const auto* kept = new c10::DataPtr(c10::GetAllocator(device.type())->allocate(size));
    return static_cast<std::byte*>(kept->get());
  }
  std::byte* memory = cuda::allocate(size);
  TORCH_CHECK(memory != nullptr, "cannot allocate ", size, " bytes on ", device);
  return memory;
}

void start_copy_to_host(std::span<std::byte> to, const void* from, c10::Device device) {
  copy(to, from, device, /*non_blocking=*/true);
}

void copy_to_host(std::span<std::byte> to, const void* from, c10::Device device) {
  copy(to, from, device, /*non_blocking=*/false);
}

void copy_beside_job(std::span<std::byte> to, const void* from, c10::Device device) {
  const c10::DeviceGuard guard(device);
  TORCH_CHECK(cuda::copy_on_new_stream(to, from), "cannot copy from ", device);
}

std::optional<std::string> wait(c10::Device device) {
  if (device.is_cpu()) return std::nullopt;
  try {
    c10::impl::getDeviceGuardImpl(device.type())->synchronizeDevice(device.index());
    return std::nullopt;
  } catch (const std::exception& error) {
    return message_of(error);
  }
}

Health check_health(c10::Device device, std::chrono::milliseconds timeout) {
  try {
    return check_health(current_stream(device), timeout);
  } catch (const std::exception& error) {
    return {false, message_of(error)};
  }
}

Health check_health(c10::Stream stream, std::chrono::milliseconds timeout) {
  using Clock = std::chrono::steady_clock;
  try {
    // Without this guard, the event would switch back to the previous device with a call that
    // creates a context there.
    const c10::DeviceGuard guard(stream.device());
    if (is_capturing(stream)) return {};
    const cuda::RelaxedCaptureMode relaxed_capture;
    c10::Event event(stream.device_type());
    event.record(stream);
    for (const auto deadline = Clock::now() + timeout; !event.query();) {
      if (Clock::now() > deadline) return {};
      std::this_thread::yield();
    }
    return {true, ""};
  } catch (const std::exception& error) {
    return {false, message_of(error)};
  }
}

std::optional<MemoryUse> memory_use(c10::Device device) {
  auto* allocator = allocator_of(device);
  if (allocator == nullptr) return std::nullopt;
  const auto stats = allocator->getDeviceStats(device.index());
  constexpr auto kAll = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  return MemoryUse{stats.allocated_bytes[kAll].current, stats.allocated_bytes[kAll].peak,
                   stats.reserved_bytes[kAll].current};
}

std::optional<BlockCounts> block_counts(c10::Device device) {
  auto* allocator = allocator_of(device);
  if (allocator == nullptr) return std::nullopt;
  try {
    const auto stats = allocator->getDeviceStats(device.index());
    return BlockCounts{stats.num_device_alloc, stats.num_device_free};
  } catch (const c10::Error&) {
    return std::nullopt;  // A pluggable allocator keeps no counters.
  }
}

void free_cached_blocks(c10::Device device) {
  try {
    const c10::DeviceGuard guard(device);
    if (auto* allocator = allocator_of(device)) allocator->emptyCache();
  } catch (const c10::Error&) {
    return;  // The device has died, and the job's next op will report that.
  }
}

std::string message_of(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  return torch_error != nullptr ? torch_error->what_without_backtrace() : error.what();
}

}  // namespace torchrepro::device
