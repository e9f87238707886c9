#pragma once

#include <ATen/core/Tensor.h>

#include "pytorch/ops/checks.h"
#include "replayer/engine/bad_element.h"

// Applies the rules of pytorch/ops/checks.cpp to tensors on the host. These run kernels, so they
// are called only in a child process.
namespace torchrepro::replayer {

// A mask of the elements that break the operand's rule.
at::Tensor bad_elements_in(const ops::CheckedOperand& operand, const at::Tensor& values);

// Their row-major indices, up to `most` of them.
std::vector<int64_t> bad_indices(const ops::CheckedOperand& operand, const at::Tensor& values,
                                 int64_t most);

Number number_at(const at::Tensor& values, int64_t index);

// For integers, given the mask of the bad ones and the position of the first.
ValueSummary summarize(const ops::CheckedOperand& operand, const at::Tensor& values,
                       const at::Tensor& bad, const Shape& first);

}  // namespace torchrepro::replayer
