#include "pytorch/device/scratch.h"

#include <ATen/ops/cat.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>

#include "pytorch/device/cuda.h"
#include "pytorch/device/device.h"
#include "pytorch/device/extremes.h"
#include "pytorch/device/tensors.h"

namespace torchrepro::device {
namespace {

// Each stream has a slot, which holds the fence value and then the result of an extremes search.
// torch's pools have at most 128 streams on a device.
constexpr size_t kSlotSize = 64;
constexpr size_t kSlotsOnDevice = 512;

// This many streams on a device get memory for batched copies. A job that warms up on one stream
// and trains on another needs two.
constexpr int64_t kBatchAreasOnDevice = 2;

}  // namespace

void Scratch::reserve(c10::Device device) {
  auto& first = devices_[device].first;
  if (first == nullptr) first = allocate_permanent(kSlotSize * kSlotsOnDevice, device);
}

std::byte* Scratch::slot_of(c10::Stream stream) {
  if (const auto found = slots_.find(stream); found != slots_.end()) return found->second;
  reserve(stream.device());
  auto& [first, taken] = devices_[stream.device()];
  std::byte* slot = first + taken % kSlotsOnDevice * kSlotSize;
  borrow_bytes(slot, kSlotSize, stream.device()).view(at::kLong).fill_(fence_value_);
  ++taken;
  return slots_[stream] = slot;
}

void Scratch::start_fence(int64_t* word, c10::Stream stream) {
  const Unobserved unobserved;
  const c10::StreamGuard guard(stream);
  start_copy_to_host(std::as_writable_bytes(std::span(word, 1)), slot_of(stream), stream.device());
}

void Scratch::start_extremes(std::span<std::byte> to, const ExtremesSearch& search,
                             c10::Stream stream) {
  const Unobserved unobserved;
  const cuda::RelaxedCaptureMode relaxed_capture;  // A large reduction allocates memory.
  std::byte* result = slot_of(stream) + sizeof fence_value_;
  search.start(result);
  start_copy_to_host(to, result, stream.device());
}

bool Scratch::can_batch(c10::Stream stream) {
  const auto [area, added] = batch_areas_.try_emplace(stream, nullptr);
  const auto on_its_device = [&](const auto& one) { return one.first.device() == stream.device(); };
  if (added && std::ranges::count_if(batch_areas_, on_its_device) <= kBatchAreasOnDevice) {
    try {
      area->second = allocate_permanent(kMaxBatchedBytes, stream.device());
    } catch (const c10::Error&) {
      return false;
    }
  }
  return area->second != nullptr;
}

const std::byte* Scratch::start_batched_copy(std::span<const DeviceBytes> parts,
                                             c10::Stream stream) {
  const Unobserved unobserved;
  std::vector<at::Tensor> tensors;
  tensors.reserve(parts.size());
  int64_t size = 0;
  for (const auto part : parts) {
    tensors.push_back(borrow_bytes(part.data(), std::ssize(part), stream.device()));
    size += std::ssize(part);
  }
  const std::byte* area = batch_areas_.at(stream);
  auto joined = borrow_bytes(area, size, stream.device());
  at::cat_out(joined, tensors);
  return area;
}

}  // namespace torchrepro::device
