#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace torchrepro::device {

// Finds a tensor's smallest and largest element on its device, without making a copy of the tensor.
// The recorder uses it, on the thread that runs the op, for a checked operand that is too large to
// save. It only queues work, and never waits for the device.
class ExtremesSearch {
 public:
  // Four 8-byte slots: the smallest element, the largest, and the index of each.
  static constexpr size_t kResultSize = 32;

  explicit ExtremesSearch(const c10::TensorImpl& tensor);

  // An index counts in row-major order over these dimensions, in this order. Along the others the
  // tensor has stride 0 or size 1.
  [[nodiscard]] const std::vector<int64_t>& dims() const { return dims_; }

  [[nodiscard]] int launches() const { return elements_.dim() == 1 ? 2 : 8; }

  // Queues it on the current stream. The result goes to device memory.
  void start(std::byte* result) const;

 private:
  std::vector<int64_t> dims_;
  at::Tensor elements_;  // Each element once. One-dimensional unless there are gaps between them.
};

}  // namespace torchrepro::device
