#include "pytorch/device/extremes.h"

#include <ATen/ops/add.h>
#include <ATen/ops/max.h>
#include <ATen/ops/min.h>

#include <algorithm>

#include "pytorch/device/tensors.h"

namespace torchrepro::device {

ExtremesSearch::ExtremesSearch(const c10::TensorImpl& tensor) {
  const auto size_of = [&](int64_t dim) { return tensor.sizes()[dim]; };
  const auto stride_of = [&](int64_t dim) { return tensor.strides()[dim]; };
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (size_of(dim) > 1 && stride_of(dim) != 0) dims_.push_back(dim);
  }
  std::ranges::stable_sort(dims_, std::greater<>(), stride_of);
  const bool has_gaps = std::ranges::adjacent_find(dims_, [&](int64_t outer, int64_t inner) {
                          return stride_of(outer) != stride_of(inner) * size_of(inner);
                        }) != dims_.end();
  // The last dimension is reduced first, so putting the longest last keeps the partial results
  // small.
  if (has_gaps) std::ranges::stable_sort(dims_, {}, size_of);
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  for (const int64_t dim : dims_) {
    sizes.push_back(size_of(dim));
    strides.push_back(stride_of(dim));
  }
  if (!has_gaps) {
    strides = {strides.empty() ? 1 : strides.back()};
    sizes = {c10::multiply_integers(sizes)};
  }
  elements_ = tensor_over(tensor.unsafe_storage(), tensor.dtype().toScalarType());
  elements_.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, tensor.storage_offset());
}

// This reduces one dimension at a time, because argmin and argmax without a dimension would flatten
// the tensor, which copies it.
void ExtremesSearch::start(std::byte* result) const {
  const Unobserved unobserved;
  const auto memory = borrow_bytes(result, kResultSize, elements_.device());
  const auto slot = [&](int64_t number, c10::ScalarType dtype) {
    auto view = tensor_over(memory.storage(), dtype);
    view.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef(), c10::IntArrayRef(),
                                                      number * 8 / view.element_size());
    return view;
  };
  for (const bool largest : {false, true}) {
    auto value = slot(largest ? 1 : 0, elements_.scalar_type());
    auto index = slot(largest ? 3 : 2, at::kLong);
    const auto search = [&](const at::Tensor& row) {
      largest ? at::max_out(value, index, row, 0) : at::min_out(value, index, row, 0);
    };
    if (elements_.dim() == 1) {
      search(elements_);
      continue;
    }
    const auto [row_values, row_indices] =
        largest ? at::max(elements_, -1) : at::min(elements_, -1);
    search(row_values.flatten());
    at::add_out(index, row_indices.take(index), index, elements_.size(-1));
  }
}

}  // namespace torchrepro::device
