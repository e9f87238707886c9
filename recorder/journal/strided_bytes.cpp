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
  journal::StridedBytes region{whole.begin, geometry.item_size};
  size_t used = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto [stride, count] = axes[i];
    if (used == 0 && (stride <= region.run || axes.size() - i > region.counts.size())) {
      region.run += (count - 1) * stride;
    } else {
      region.counts.at(used) = count;
      region.strides.at(used++) = stride;
    }
  }
  return region.size() < whole.size() ? region : dense_bytes(whole);
}

void gather(const journal::StridedBytes& region, const std::byte* storage, int64_t skip,
            std::span<std::byte> into) {
  if (region.size() == region.run) {
    std::copy_n(storage + region.begin + skip, into.size(), into.begin());
    return;
  }
  while (!into.empty()) {
    const int64_t run = skip / region.run;
    const int64_t within = skip % region.run;
    const int64_t start = region.begin + run % region.counts[0] * region.strides[0] +
                          run / region.counts[0] * region.strides[1];
    const int64_t count = std::min(region.run - within, std::ssize(into));
    std::memcpy(into.data(), storage + start + within, count);
    into = into.subspan(count);
    skip += count;
  }
}

View view_of(const journal::StridedBytes& region, uint32_t storage) {
  if (region.size() == region.run) return byte_view(storage, {region.begin, region.end()});
  return {storage,
          DType::kUInt8,
          region.begin,
          {region.counts[1], region.counts[0], region.run},
          {region.strides[1], region.strides[0], 1}};
}

}  // namespace torchrepro::recorder
