#pragma once

#include <cstddef>
#include <span>

#include "formats/view.h"
#include "recorder/journal/journal_layout.h"

// Works out which bytes of a storage to save for a tensor. The recorder copies these strided bytes,
// and the collector turns them back into a view. The functions keep no state.
namespace torchrepro::recorder {

// A tensor's place in its storage. The sizes and strides are borrowed from the tensor.
struct Geometry {
  int64_t item_size;
  int64_t offset;
  std::span<const int64_t> sizes;
  std::span<const int64_t> strides;
};

// Returns the range from the tensor's first byte to its last, gaps included. `visit` is called with
// each dimension's size and stride.
template <typename Visitor>
Range extent(const Geometry& geometry, const Visitor& visit) {
  int64_t last = geometry.offset;
  bool is_empty = false;
  for (size_t dim = 0; dim < geometry.sizes.size(); ++dim) {
    const int64_t size = geometry.sizes[dim];
    const int64_t stride = geometry.strides[dim];
    visit(size, stride);
    is_empty |= size == 0;
    // Only an empty tensor's strides can be large enough to wrap around.
    last = static_cast<int64_t>(last + static_cast<uint64_t>(size - 1) * stride);
  }
  if (is_empty) [[unlikely]]
    return {};
  return {geometry.offset * geometry.item_size, (last + 1) * geometry.item_size};
}

inline Range extent(const Geometry& geometry) {
  return extent(geometry, [](int64_t /*size*/, int64_t /*stride*/) {});
}

// Returns the bytes to save for a tensor. These are the tensor's extent, unless the extent is
// mostly gaps, as it is for one column of a dataset.
journal::StridedBytes tight_bytes(const Geometry& geometry);

inline journal::StridedBytes dense_bytes(Range range) { return {range.begin, range.size()}; }

// Fills `into` with the strided bytes of a storage on the host, leaving out the first `skip` bytes.
void copy_strided(const journal::StridedBytes& strided, const std::byte* storage, int64_t skip,
                  std::span<std::byte> into);

// Returns a uint8 view of the strided bytes, in the order in which copy_strided copies them.
View view_of(const journal::StridedBytes& strided, uint32_t storage);

}  // namespace torchrepro::recorder
