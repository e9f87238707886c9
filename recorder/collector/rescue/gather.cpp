#include "recorder/collector/rescue/gather.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace torchrepro::collector {
namespace {

// A part of a tensor that has a range of indices in each dimension. Offsets count elements.
struct TensorBlock {
  std::vector<int64_t> sizes;
  int64_t source_offset = 0;
  int64_t target_offset = 0;  // In the tensor's row-major order.

  [[nodiscard]] int64_t elements() const {
    return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
  }
};

class ElementGatherer {
 public:
  ElementGatherer(const StateTensor& tensor, const MemoryReader& read, int64_t buffer_size)
      : tensor_(tensor),
        read_(read),
        element_size_(tensor.type->size),
        capacity_(std::max<int64_t>(buffer_size / element_size_, 1)),
        target_strides_(tensor.sizes.size(), 1) {
    for (size_t dim = tensor.sizes.size(); dim-- > 1;)
      target_strides_[dim - 1] = target_strides_[dim] * tensor.sizes[dim];
  }

  // Halves the block along its outermost dimension until the target buffer holds each part.
  void emit(const TensorBlock& block, const ByteSink& sink) {
    if (block.elements() > capacity_) {
      for (const auto& half : halve(block, target_strides_)) emit(half, sink);
      return;
    }
    target_.resize(block.elements() * element_size_);
    fill(block, block.target_offset);
    sink(target_);
  }

 private:
  // Divides the block along the dimension that has the largest of these strides.
  [[nodiscard]] std::array<TensorBlock, 2> halve(const TensorBlock& block,
                                                 const std::vector<int64_t>& strides) const {
    size_t widest = 0;
    for (size_t dim = 0; dim < strides.size(); ++dim) {
      if (block.sizes[dim] > 1 && (block.sizes[widest] == 1 || strides[dim] > strides[widest]))
        widest = dim;
    }
    const int64_t half = block.sizes[widest] / 2;
    std::array<TensorBlock, 2> halves = {block, block};
    halves[0].sizes[widest] = half;
    halves[1].sizes[widest] -= half;
    halves[1].source_offset += half * tensor_.strides[widest];
    halves[1].target_offset += half * target_strides_[widest];
    return halves;
  }

  // Halves the block until the source buffer holds the memory that each part spans.
  void fill(const TensorBlock& block, int64_t first_in_target) {
    const int64_t spanned = elements_spanned(block.sizes, tensor_.strides);
    if (spanned > capacity_) {
      for (const auto& half : halve(block, tensor_.strides)) fill(half, first_in_target);
      return;
    }
    const int64_t skipped = block.source_offset * element_size_;
    if (!tensor_.bytes) {
      const MemoryRange range{tensor_.range.gpu, tensor_.range.address + skipped,
                              spanned * element_size_};
      source_.clear();
      source_.reserve(range.size);
      read_({&range, 1},
            [&](auto piece) { source_.insert(source_.end(), piece.begin(), piece.end()); });
    }
    copy(block.sizes, 0, tensor_.bytes ? &(*tensor_.bytes)[skipped] : source_.data(),
         &target_[(block.target_offset - first_in_target) * element_size_]);
  }

  void copy(const std::vector<int64_t>& sizes, size_t dim, const std::byte* from,
            std::byte* to) const {
    if (dim == sizes.size()) {
      std::memcpy(to, from, element_size_);
      return;
    }
    for (int64_t index = 0; index < sizes[dim]; ++index) {
      copy(sizes, dim + 1, from + index * tensor_.strides[dim] * element_size_,
           to + index * target_strides_[dim] * element_size_);
    }
  }

  const StateTensor& tensor_;
  const MemoryReader& read_;
  int64_t element_size_;
  int64_t capacity_;  // How many elements fit in a buffer.
  std::vector<int64_t> target_strides_;
  Bytes source_;
  Bytes target_;
};

}  // namespace

void gather_elements(const StateTensor& tensor, const MemoryReader& read, const ByteSink& sink,
                     int64_t buffer_size) {
  if (tensor.size_in_bytes() > 0)
    ElementGatherer(tensor, read, buffer_size).emit({tensor.sizes}, sink);
}

}  // namespace torchrepro::collector
