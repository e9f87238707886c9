#include "pytorch/ops/sparse.h"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/ops/_sparse_compressed_tensor_unsafe.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>

#include <algorithm>
#include <array>

namespace torchrepro::ops {
namespace {

// Row i is torch's layout for the SparseLayout whose value is i.
constexpr std::array kSparseLayouts = {c10::kSparse, c10::kSparseCsr, c10::kSparseCsc,
                                       c10::kSparseBsr, c10::kSparseBsc};

}  // namespace

std::optional<SparseParts> split_sparse(const at::Tensor& tensor) {
  const auto* impl = tensor.unsafeGetTensorImpl();
  if (const auto* coo = dynamic_cast<const at::SparseTensorImpl*>(impl)) {
    return SparseParts{SparseLayout::kCoo, coo->coalesced(), {coo->indices(), coo->values()}};
  }
  if (const auto* csr = dynamic_cast<const at::SparseCsrTensorImpl*>(impl)) {
    const auto layout = std::ranges::find(kSparseLayouts, tensor.layout()) - kSparseLayouts.begin();
    return SparseParts{static_cast<SparseLayout>(layout),
                       false,
                       {csr->compressed_indices(), csr->plain_indices(), csr->values()}};
  }
  return std::nullopt;
}

at::Tensor build_sparse(const SparseParts& sparse, c10::IntArrayRef sizes) {
  const auto& parts = sparse.parts;
  const auto options =
      parts.back().options().layout(kSparseLayouts.at(static_cast<size_t>(sparse.layout)));
  if (sparse.layout == SparseLayout::kCoo) {
    return at::_sparse_coo_tensor_unsafe(parts[0], parts[1], sizes, options, sparse.coalesced);
  }
  return at::_sparse_compressed_tensor_unsafe(parts[0], parts[1], parts[2], sizes, options);
}

}  // namespace torchrepro::ops
