#include "recorder/triggers/gradient_probe.h"

#include <algorithm>
#include <cstring>

#include "pytorch/device/device.h"
#include "recorder/encoding/encoder.h"

namespace torchrepro::recorder {
namespace {

constexpr size_t kMostProbedOnHost = 1 << 20;

// A value is not finite if all the bits of its exponent are set.
template <typename Bits>
bool has_full_exponent(std::span<const std::byte> bytes, Bits exponent) {
  Bits found = 0;
  const size_t count = bytes.size() / sizeof(Bits);
#pragma omp simd reduction(| : found)
  for (size_t at = 0; at < count; ++at) {
    Bits bits = 0;
    std::memcpy(&bits, &bytes[at * sizeof bits], sizeof bits);
    found |= static_cast<Bits>((bits & exponent) == exponent);
  }
  return found != 0;
}

bool has_non_finite(std::span<const std::byte> bytes, c10::ScalarType dtype) {
  switch (dtype) {
    case c10::kHalf: return has_full_exponent<uint16_t>(bytes, 0x7c00);
    case c10::kBFloat16: return has_full_exponent<uint16_t>(bytes, 0x7f80);
    case c10::kDouble: return has_full_exponent<uint64_t>(bytes, uint64_t{0x7ff} << 52U);
    default: return has_full_exponent<uint32_t>(bytes, 0x7f80'0000);
  }
}

bool can_be_probed(const at::Tensor& gradient) {
  return is_strided(*gradient.unsafeGetTensorImpl()) && gradient.is_floating_point() &&
         gradient.itemsize() > 1 && gradient.numel() > 0 &&
         gradient.is_non_overlapping_and_dense() &&
         (gradient.storage_offset() + gradient.numel()) * gradient.itemsize() <=
             gradient.storage().nbytes();
}

}  // namespace

std::vector<GradientProbe::Part> GradientProbe::choose(std::span<const at::Tensor> gradients,
                                                       c10::Device device) {
  std::vector<Part> parts;
  for (size_t index = 0; index < gradients.size(); ++index) {
    const at::Tensor& gradient = gradients[index];
    if (!can_be_probed(gradient) || gradient.device() != device) continue;
    const std::byte* data = address_of(*gradient.storage().unsafeGetStorageImpl());
    parts.push_back({index,
                     gradient.scalar_type(),
                     {data + gradient.storage_offset() * gradient.itemsize(), gradient.nbytes()}});
  }
  const auto size_of = [](const Part& part) { return part.bytes.size(); };
  // One launch takes a limited number of parts. Half go to the first layers, whose gradients are
  // made last, and half to the smallest of the other gradients.
  if (constexpr auto kMost = device::Scratch::kMaxBatchedStorages;
      !device.is_cpu() && parts.size() > kMost) {
    std::ranges::nth_element(parts.begin() + kMost / 2, parts.begin() + kMost, parts.end(), {},
                             size_of);
    parts.resize(kMost);
  }
  std::ranges::sort(parts, {}, size_of);
  size_t room = device.is_cpu() ? kMostProbedOnHost : journal::kMostPrefilled;
  for (size_t done = 0; done < parts.size(); ++done) {
    const size_t share = room / (parts.size() - done) / sizeof(double) * sizeof(double);
    parts[done].bytes = parts[done].bytes.first(std::min(size_of(parts[done]), share));
    room -= size_of(parts[done]);
  }
  return parts;
}

GradientProbe::GradientProbe(std::span<const at::Tensor> gradients, DeviceQueue& queue)
    : parts_(choose(gradients, c10::kCPU)) {
  for (const auto device : queue.devices()) {
    const uint32_t stream = queue.usable_stream(device);
    if (stream == 0) continue;
    streams_.push_back(device::current_stream(device));
    auto parts = choose(gradients, device);
    std::vector<device::DeviceBytes> sources;
    std::ranges::transform(parts, std::back_inserter(sources), &Part::bytes);
    const auto copy = queue.copy_small_batched(stream, sources);
    size_t offset = 0;
    for (Part& part : std::span(parts).first(copy.empty() ? 0 : parts.size())) {
      part.bytes = copy.subspan(offset, part.bytes.size());
      part.copy = copy;
      offset += part.bytes.size();
      parts_.push_back(part);
    }
  }
}

std::optional<size_t> GradientProbe::first_bad() const {
  std::optional<size_t> first;
  for (const Part& part : parts_) {
    if (part.gradient < first.value_or(SIZE_MAX) && has_non_finite(part.bytes, part.dtype) &&
        journal::is_overwritten(part.copy)) {
      first = part.gradient;
    }
  }
  return first;
}

}  // namespace torchrepro::recorder
