#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

// The recorder uses this search for a checked operand that is too large to save. It runs on the
// op's thread, only queues work, and never waits for the device.
namespace torchrepro::device {

// Finds a tensor's smallest and largest element on its device, without copying the tensor.
class ExtremesSearch {
 public:
  // The result has four 8-byte slots: the smallest element, the largest element, the index of the
  // smallest, and the index of the largest.
  static constexpr size_t kResultSize = 32;

  explicit ExtremesSearch(const c10::TensorImpl& tensor);

  // Returns the dimensions over which a result's index counts, outermost first. Every other
  // dimension has stride 0 or size 1.
  [[nodiscard]] const std::vector<int64_t>& dims() const { return dims_; }

  // Returns how many kernel launches `start` costs.
  [[nodiscard]] int launches() const { return elements_.dim() == 1 ? 2 : 8; }

  // Queues the search on the current stream. `result` points to kResultSize bytes of device memory.
  void start(std::byte* result) const;

 private:
  std::vector<int64_t> dims_;
  // A view that shows each element once. It is one-dimensional unless the elements have gaps
  // between them.
  at::Tensor elements_;
};

}  // namespace torchrepro::device
