#pragma once

#include <ATen/core/Tensor.h>

#include "pytorch/ops/checks.h"
#include "replayer/engine/bad_element.h"

// Applies the rules of pytorch/ops/checks.cpp to host tensors, for the interpreter, the analyses
// and the scanner. These functions run kernels, so call them only in a child process.
namespace torchrepro::replayer {

// Returns a mask of the elements that break the operand's rule.
at::Tensor bad_elements_in(const ops::CheckedOperand& operand, const at::Tensor& values);

// Returns the row-major indices of the first `most` elements that break the operand's rule.
std::vector<int64_t> bad_indices(const ops::CheckedOperand& operand, const at::Tensor& values,
                                 int64_t most);

// Returns the element at a row-major index.
Number number_at(const at::Tensor& values, int64_t index);

// Summarizes an operand of integers. `bad` is the mask of its bad elements, and `first` is the
// position of the first bad element.
ValueSummary summarize(const ops::CheckedOperand& operand, const at::Tensor& values,
                       const at::Tensor& bad, const Shape& first);

}  // namespace torchrepro::replayer
