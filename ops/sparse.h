#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "formats/kinds.h"

namespace torchrepro::ops {

struct SparseParts {
  SparseLayout layout;
  bool coalesced;
  std::vector<at::Tensor> parts;
};

// The strided tensors inside a sparse one, read without calling an op. Nothing for other layouts.
std::optional<SparseParts> take_apart(const at::Tensor& tensor);

// Shares the parts, and checks none of their values.
at::Tensor put_together(const SparseParts& sparse, c10::IntArrayRef sizes);

}  // namespace torchrepro::ops
