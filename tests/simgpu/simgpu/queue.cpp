#include "queue.h"

#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/Exception.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iostream>
#include <vector>

namespace simgpu {
namespace {

uint64_t lag() {
  static const char* setting = std::getenv("SIMGPU_LAG");
  return setting ? std::strtoull(setting, nullptr, 10) : 30;
}

// Stands in for cudaHostRegister: every memfd mapping counts as registered.
bool in_memfd(const void* memory) {
  static std::vector<std::pair<uintptr_t, uintptr_t>> ranges;
  const auto address = reinterpret_cast<uintptr_t>(memory);
  const auto holds = [&](auto range) { return range.first <= address && address < range.second; };
  if (std::ranges::any_of(ranges, holds)) return true;
  ranges.clear();
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:") == std::string::npos) continue;
    ranges.emplace_back(std::stoull(line, nullptr, 16),
                        std::stoull(line.substr(line.find('-') + 1), nullptr, 16));
  }
  return std::ranges::any_of(ranges, holds);
}

}  // namespace

Queue& Queue::instance() {
  static Queue* queue = [] {  // Never destroyed: tensors outlive static destructors.
    std::atexit([] { instance().write_counters(); });
    return new Queue;
  }();
  return *queue;
}

uint64_t Queue::launch(const std::string& op, std::function<void()> on_drain) {
  std::lock_guard lock(mutex_);
  throw_if_dead(op);
  pending_.push_back(std::move(on_drain));
  ++launched_;
  drain(launched_ - std::min(launched_, lag()));
  return launched_;
}

void Queue::launch_faulting(const std::string& op, int code, std::string kernel_output) {
  std::lock_guard lock(mutex_);
  will_fault_ = true;
  launch(op, [this, code, kernel_output = std::move(kernel_output)] {
    error_code_ = code;
    std::cerr << kernel_output;
    if (std::getenv("SIMGPU_ABORT")) std::abort();
    for (auto& [memory, block] : blocks_) {
      if (!block.pinned) std::memset(memory, 0xDB, block.bytes);
    }
  });
}

void Queue::drain(uint64_t position) {
  while (drained_ < position && error_code_ == 0) {
    auto effect = std::move(pending_.front());
    pending_.pop_front();
    ++drained_;
    if (effect) effect();
  }
}

void Queue::wait(std::optional<uint64_t> position) {
  std::lock_guard lock(mutex_);
  // Waiting for an event that has completed costs a GPU nothing.
  if (!position || *position > drained_) ++waits_;
  drain(position.value_or(launched_));
  throw_if_dead();
}

bool Queue::has_drained(uint64_t position) {
  std::lock_guard lock(mutex_);
  if (position > drained_) drain(drained_ + 1);  // Time passes while the host polls.
  throw_if_dead();
  return position <= drained_;
}

bool Queue::will_fault() {
  std::lock_guard lock(mutex_);
  return will_fault_;
}

void Queue::throw_if_dead(const std::string& op) {
  std::lock_guard lock(mutex_);
  if (error_code_ == 0) return;
  const auto mentions = [&](const char* word) { return op.find(word) != std::string::npos; };
  TORCH_CHECK(!(mentions("convolution") || mentions("batch_norm") || mentions("_cell")),
              "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED");
  TORCH_CHECK(!(mentions("mm") && !mentions("gamma")),
              "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`");
  throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, error_code_,
                              error_code_ == kAssert
                                  ? "CUDA error: device-side assert triggered"
                                  : "CUDA error: an illegal memory access was encountered");
}

void* Queue::allocate(size_t bytes, bool pinned) {
  if (bytes == 0) return nullptr;
  std::lock_guard lock(mutex_);
  if (pinned) throw_if_dead();
  void* memory = std::memset(c10::alloc_cpu(bytes), 0xCD, bytes);
  blocks_[memory] = {bytes, pinned};
  if (!pinned) peak_device_bytes_ = std::max(peak_device_bytes_, device_bytes_ += bytes);
  return memory;
}

void Queue::release(void* memory) {
  std::lock_guard lock(mutex_);
  const auto block = blocks_.extract(memory);
  if (block && !block.mapped().pinned) device_bytes_ -= block.mapped().bytes;
  c10::free_cpu(memory);
}

bool Queue::is_pinned(const void* memory) {
  std::lock_guard lock(mutex_);
  const auto* address = static_cast<const char*>(memory);
  const auto holds = [&](const auto& entry) {
    const auto* start = static_cast<const char*>(entry.first);
    return entry.second.pinned && start <= address && address < start + entry.second.bytes;
  };
  return std::ranges::any_of(blocks_, holds) || in_memfd(memory);
}

void Queue::count_bytes_to_host(size_t bytes) {
  std::lock_guard lock(mutex_);
  bytes_to_host_ += bytes;
}

void Queue::write_counters() {
  const char* path = std::getenv("SIMGPU_COUNTERS");
  if (path == nullptr || launched_ == 0) return;
  std::ofstream(path, std::ios::app) << "{\"launches\": " << launched_ << ", \"waits\": " << waits_
                                     << ", \"bytes_to_host\": " << bytes_to_host_
                                     << ", \"peak_device_bytes\": " << peak_device_bytes_ << "}\n";
}

}  // namespace simgpu
