#include "recorder/triggers/call_history.h"

#include <algorithm>
#include <bit>

#include "recorder/encoding/storage_table.h"

namespace torchrepro::recorder {
namespace {

// No access by a kernel needs more than this alignment.
constexpr uint64_t kWidestAccess = 16;
// An op on lists of tensors may be given a whole model, of which only the start is followed.
constexpr size_t kMostSummaries = 32;

int64_t alignment_of(const c10::TensorImpl& tensor) {
  const uint64_t address =
      reinterpret_cast<uint64_t>(address_of(*tensor.unsafe_storage().unsafeGetStorageImpl())) +
      tensor.storage_offset() * tensor.itemsize();
  return int64_t{1} << std::countr_zero(address | kWidestAccess);
}

}  // namespace

c10::SmallVector<Novelty, 1> CallHistory::add(const c10::TensorImpl& tensor, uint32_t argument) {
  using enum Novelty::Kind;
  const size_t place = next_++;
  if (place >= kMostSummaries) return {};
  const auto dtype = static_cast<unsigned>(tensor.dtype().toScalarType());
  const int64_t alignment = alignment_of(tensor);
  if (place == tensors_.size()) tensors_.emplace_back();
  Summary& past = tensors_[place];
  // An optional argument may come and go, which moves the later tensors to other places.
  if (past.first_call == 0 || past.argument != argument)
    past = {argument, calls_, uint64_t{1} << dtype, {tensor.dim(), tensor.dim()}, alignment};

  c10::SmallVector<Novelty, 1> found;
  const auto note = [&](Novelty::Kind kind, int64_t value, Bounds bounds, uint32_t dim = 0) {
    if (past.first_call == calls_) return;
    found.push_back(
        {kind, argument, dim, value, bounds.least, bounds.most, calls_ - past.first_call});
  };
  const auto widen = [&](Bounds& bounds, Novelty::Kind kind, int64_t value, uint32_t dim = 0) {
    if (value < bounds.least || value > bounds.most) note(kind, value, bounds, dim);
    bounds = {std::min(bounds.least, value), std::max(bounds.most, value)};
  };
  if ((past.dtypes >> dtype & 1U) == 0) note(kDtype, dtype, {std::countr_zero(past.dtypes), 0});
  past.dtypes |= uint64_t{1} << dtype;
  widen(past.dims, kDims, tensor.dim());
  for (uint32_t dim = 0; dim < tensor.dim() && past.dims.least == past.dims.most; ++dim) {
    const int64_t size = tensor.size(dim);
    if (dim == past.sizes.size()) past.sizes.push_back({size, size});
    widen(past.sizes[dim], kSize, size, dim);
  }
  if (!tensor.is_contiguous() && !std::exchange(past.was_strided, true)) note(kStrides, 0, {});
  if (alignment < past.least_alignment) note(kAlignment, alignment, {past.least_alignment, 0});
  past.least_alignment = std::min(past.least_alignment, alignment);
  return found;
}

}  // namespace torchrepro::recorder
