#include "formats/view.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace torchrepro {
namespace {

// Returns the dimensions along which the address changes, the smallest stride first.
std::vector<size_t> moving_dimensions(const View& view) {
  std::vector<size_t> dims;
  for (size_t dim = 0; dim < view.sizes.size(); ++dim) {
    if (view.sizes[dim] > 1 && view.strides[dim] > 0) dims.push_back(dim);
  }
  std::ranges::sort(dims, {}, [&](size_t dim) { return view.strides[dim]; });
  return dims;
}

}  // namespace

Shape contiguous_strides(const Shape& sizes) {
  Shape strides(sizes.size());
  int64_t stride = 1;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    strides[dim] = stride;
    stride *= std::max<int64_t>(sizes[dim], 1);
  }
  return strides;
}

View contiguous_view(uint32_t storage, DType dtype, const Shape& sizes) {
  return {storage, dtype, 0, sizes, contiguous_strides(sizes)};
}

View byte_view(uint32_t storage, Range range) {
  return {storage, DType::kUInt8, range.begin, {range.size()}, {1}};
}

int64_t element_count(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

int64_t byte_count(const View& view) { return element_count(view.sizes) * info(view.dtype).size; }

bool is_contiguous(const View& view) {
  int64_t expected = 1;
  for (size_t dim = view.sizes.size(); dim-- > 0;) {
    if (view.sizes[dim] != 1 && view.strides[dim] != expected) return byte_count(view) == 0;
    expected *= view.sizes[dim];
  }
  return true;
}

Range extent(const View& view) {
  const int64_t item = info(view.dtype).size;
  int64_t last = view.offset;
  for (size_t dim = 0; dim < view.sizes.size(); ++dim) {
    if (view.sizes[dim] == 0) return {};
    last += (view.sizes[dim] - 1) * view.strides[dim];
  }
  return {view.offset * item, (last + 1) * item};
}

void for_each_run(const View& view, const std::function<void(Range)>& visit) {
  if (element_count(view.sizes) == 0) return;
  const int64_t item = info(view.dtype).size;
  auto dims = moving_dimensions(view);
  int64_t run = 1;
  while (!dims.empty() && view.strides[dims.front()] <= run) {
    run += (view.sizes[dims.front()] - 1) * view.strides[dims.front()];
    dims.erase(dims.begin());
  }
  Shape counter(dims.size());
  for (int64_t start = view.offset;;) {
    visit({start * item, (start + run) * item});
    size_t level = 0;
    for (; level < dims.size(); ++level) {
      start += view.strides[dims[level]];
      if (++counter[level] < view.sizes[dims[level]]) break;
      start -= std::exchange(counter[level], 0) * view.strides[dims[level]];
    }
    if (level == dims.size()) return;
  }
}

Shape unravel(int64_t index, const Shape& sizes) {
  Shape position(sizes.size());
  for (size_t dim = sizes.size(); dim-- > 0;) {
    position[dim] = index % sizes[dim];
    index /= sizes[dim];
  }
  return position;
}

bool lies_in(const Shape& position, const View& view) {
  return std::ranges::equal(position, view.sizes,
                            [](int64_t index, int64_t size) { return 0 <= index && index < size; });
}

int64_t address_of(const View& view, const Shape& position) {
  const int64_t element =
      std::inner_product(position.begin(), position.end(), view.strides.begin(), view.offset);
  return element * info(view.dtype).size;
}

std::optional<Shape> position_at(const View& view, int64_t address) {
  const int64_t item = info(view.dtype).size;
  if (address % item != 0 || !extent(view).contains({address, address + item})) return std::nullopt;
  int64_t rest = address / item - view.offset;
  Shape position(view.sizes.size());
  const auto dims = moving_dimensions(view);
  for (size_t level = dims.size(); level-- > 0;) {
    const size_t dim = dims[level];
    position[dim] = std::min(rest / view.strides[dim], view.sizes[dim] - 1);
    rest -= position[dim] * view.strides[dim];
  }
  if (rest != 0) return std::nullopt;
  return position;
}

}  // namespace torchrepro
