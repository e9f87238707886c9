#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "recorder/journal/device_queue.h"

namespace torchrepro::recorder {

// Looks for a NaN or an inf in a sample of a step's gradients. A NaN in a backward pass spreads to
// whole gradients of the earlier layers, so the start of each gradient is nearly as telling as all
// of it, and costs two launches. Small gradients are read whole.
//
// The gradients must stay alive and unchanged while the probe is used.
class GradientProbe {
 public:
  // Chooses the bytes, and queues the copies from the devices. Call it under the recording's lock.
  GradientProbe(std::span<const at::Tensor> gradients, DeviceQueue& queue);

  // Returns the streams to wait for, which are the current streams of the devices in use.
  [[nodiscard]] const std::vector<c10::Stream>& streams() const { return streams_; }

  // Returns the index of the first gradient with a bad value among the bytes that have arrived.
  [[nodiscard]] std::optional<size_t> first_bad() const;

 private:
  struct Part {
    size_t gradient = 0;
    c10::ScalarType dtype = c10::kFloat;
    std::span<const std::byte> bytes;
    std::span<const std::byte> copy;  // The piece that holds a device's bytes. Empty for the host.
  };

  static std::vector<Part> choose(std::span<const at::Tensor> gradients, c10::Device device);

  std::vector<c10::Stream> streams_;
  std::vector<Part> parts_;
};

}  // namespace torchrepro::recorder
