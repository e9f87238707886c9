#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include <span>
#include <unordered_map>

namespace torchrepro::device {

// The only device memory that the recorder holds: a few bytes for each stream.
// Results go to pinned host memory, in stream order. Not thread-safe.
class Scratch {
 public:
  explicit Scratch(int64_t mark) : mark_(mark) {}

  // Events cannot be queried after a fault, so progress is a word that the stream itself sets to
  // the mark.
  void start_mark(int64_t* word, c10::Stream stream);

  // Queues four 8-byte slots on the current stream: the smallest element, the largest, and the
  // row-major index of each.
  void start_extremes(std::span<std::byte, 32> to, const at::Tensor& tensor);

 private:
  at::Tensor& memory_for(c10::Stream stream);

  int64_t mark_;
  std::unordered_map<c10::Stream, at::Tensor> memory_;
};

}  // namespace torchrepro::device
