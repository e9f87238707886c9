#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "formats/kinds.h"

// Converts between a sparse tensor and its strided parts, which are what a trace stores. The
// recorder splits an op's arguments and results, and the replayer rebuilds them.
namespace torchrepro::ops {

struct SparseParts {
  SparseLayout layout;
  bool coalesced;
  std::vector<at::Tensor> parts;
};

// Returns the strided tensors inside a sparse tensor, without calling an op. Returns nullopt for a
// tensor that is not sparse.
std::optional<SparseParts> split_sparse(const at::Tensor& tensor);

// Builds a sparse tensor that shares the memory of the parts. It checks none of their values.
at::Tensor build_sparse(const SparseParts& sparse, c10::IntArrayRef sizes);

}  // namespace torchrepro::ops
