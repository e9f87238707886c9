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

// The strided tensors inside a sparse one, read without calling an op. Nothing for other layouts.
std::optional<SparseParts> split_sparse(const at::Tensor& tensor);

// Shares the parts, and checks none of their values.
at::Tensor build_sparse(const SparseParts& sparse, c10::IntArrayRef sizes);

}  // namespace torchrepro::ops
