#include "recorder/journal/strided_bytes.h"

#include <algorithm>
#include <cstring>

namespace torchrepro::recorder {

journal::StridedBytes tight_bytes(const Geometry& geometry) {
  const Range whole = extent(geometry);
  if (whole.size() <= 2 * element_count(geometry.sizes) * geometry.item_size) {
    return dense_bytes(whole);
  }
  struct Axis {
    int64_t stride;
    int64_t count;
  };
  std::vector<Axis> axes;
  for (size_t dim = 0; dim < geometry.sizes.size(); ++dim) {
    if (geometry.sizes[dim] > 1) {
      axes.push_back({geometry.strides[dim] * geometry.item_size, geometry.sizes[dim]});
    }
  }
  std::ranges::sort(axes, {}, &Axis::stride);
  journal::StridedBytes strided{whole.begin, geometry.item_size};
  size_t used = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto [stride, count] = axes[i];
    if (used == 0 && (stride <= strided.run || axes.size() - i > strided.counts.size())) {
      strided.run += (count - 1) * stride;
    } else {
      strided.counts.at(used) = count;
      strided.strides.at(used++) = stride;
    }
  }
  return strided.size() < whole.size() ? strided : dense_bytes(whole);
}

void copy_strided(const journal::StridedBytes& strided, const std::byte* storage, int64_t skip,
                  std::span<std::byte> into) {
  if (strided.size() == strided.run) {
    std::copy_n(storage + strided.begin + skip, into.size(), into.begin());
    return;
  }
  while (!into.empty()) {
    const int64_t run = skip / strided.run;
    const int64_t within = skip % strided.run;
    const int64_t start = strided.begin + run % strided.counts[0] * strided.strides[0] +
                          run / strided.counts[0] * strided.strides[1];
    const int64_t count = std::min(strided.run - within, std::ssize(into));
    std::memcpy(into.data(), storage + start + within, count);
    into = into.subspan(count);
    skip += count;
  }
}

View view_of(const journal::StridedBytes& strided, uint32_t storage) {
  if (strided.size() == strided.run) return byte_view(storage, {strided.begin, strided.end()});
  return {storage,
          DType::kUInt8,
          strided.begin,
          {strided.counts[1], strided.counts[0], strided.run},
          {strided.strides[1], strided.strides[0], 1}};
}

}  // namespace torchrepro::recorder
