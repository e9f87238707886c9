#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "formats/dtype.h"

// Describes a strided tensor as a plain value, and computes which bytes of its storage it covers.
// The recorder, the replayer and the analyses share it. It needs no libtorch, and keeps no state.
namespace torchrepro {

using Shape = std::vector<int64_t>;

// A half-open range of bytes in a storage.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] int64_t size() const { return end - begin; }
  [[nodiscard]] bool contains(Range other) const {
    return begin <= other.begin && other.end <= end;
  }
  [[nodiscard]] bool overlaps(Range other) const { return begin < other.end && other.begin < end; }
  bool operator==(const Range&) const = default;
};

// A strided tensor. Tensors have no identity in a trace: two tensors that alias are views of the
// same storage.
struct View {
  uint32_t storage = 0;
  DType dtype = DType::kUInt8;
  int64_t offset = 0;  // The offset and the strides are in elements.
  Shape sizes;
  Shape strides;
  bool conjugate = false;
  bool negative = false;

  bool operator==(const View&) const = default;
};

Shape contiguous_strides(const Shape& sizes);
View contiguous_view(uint32_t storage, DType dtype, const Shape& sizes);
// Returns a one-dimensional view of uint8 over the range.
View byte_view(uint32_t storage, Range range);

int64_t element_count(std::span<const int64_t> sizes);
int64_t byte_count(const View& view);
bool is_contiguous(const View& view);

// Returns the range from the view's first byte to its last, gaps included.
Range extent(const View& view);

// Visits every byte of the view, in ranges that are as long as its layout allows.
void for_each_run(const View& view, const std::function<void(Range)>& visit);

// Returns the position of the element that has this row-major index.
Shape unravel(int64_t index, const Shape& sizes);

bool lies_in(const Shape& position, const View& view);

// Returns the byte offset in the storage at which the element starts.
int64_t address_of(const View& view, const Shape& position);

// Returns the position of the element that starts at this byte offset, if there is one. If several
// elements share the offset, returns the position nearest the origin.
std::optional<Shape> position_at(const View& view, int64_t address);

}  // namespace torchrepro
