#pragma once

#include <ATen/core/Tensor.h>

#include "replayer/replay.h"

namespace torchrepro::replayer {

// Which elements of a host tensor break the operand's rule.
at::Tensor offending(const ops::CheckedOperand& operand, const at::Tensor& values);

// The row-major indices of the offending elements, up to `most` of them.
std::vector<int64_t> offending_indices(const ops::CheckedOperand& operand, const at::Tensor& values,
                                       int64_t most);

Number number_at(const at::Tensor& values, int64_t index);

}  // namespace torchrepro::replayer
