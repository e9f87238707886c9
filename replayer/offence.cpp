#include "replayer/offence.h"

#include <ATen/TensorOperators.h>

namespace torchrepro::replayer {

at::Tensor offending(const ops::CheckedOperand& operand, const at::Tensor& values) {
  using ops::Rule;
  // Widened first: a bound of 300 does not fit a uint8, and float8 has no comparisons.
  const auto x = !values.is_floating_point() ? values.to(at::kLong)
                 : values.element_size() < 4 ? values.to(at::kFloat)
                                             : values;
  switch (operand.check->rule) {
    case Rule::kIndex:
    case Rule::kWrappedIndex:
    case Rule::kIndexList: {
      const bool wraps = operand.check->rule != Rule::kIndex;
      auto bad = x < (wraps ? -operand.limit.value_or(0) : 0);
      if (operand.limit) bad |= x >= *operand.limit;
      if (operand.exempt) bad &= x != *operand.exempt;
      return bad;
    }
    case Rule::kProbability: return ~((x >= 0) & (x <= 1));
    case Rule::kNonNegative: return ~(x >= 0);
    case Rule::kDistribution: {
      auto bad = ~(x >= 0) | x.isinf();
      if (bad.any().item<bool>() || x.dim() == 0) return bad;
      return (x == 0).all(-1, /*keepdim=*/true).expand_as(x);
    }
    case Rule::kNonZero: return x == 0;
    case Rule::kZero: return x != 0;
    case Rule::kOffsets: {
      auto bad = (x < 0) | (x > operand.limit.value_or(0));
      if (x.dim() > 0 && x.size(-1) > 1) {
        bad.slice(-1, 1) |= x.diff() < 0;
        bad.slice(-1, 0, -1) |= x.slice(-1, 0, -1) % operand.multiple != 0;
      }
      return bad;
    }
    case Rule::kMask: {
      const int64_t most = operand.limit.value_or(0) / operand.repeats;
      return ((x.flatten().cumsum(0) > most) & (x.flatten() != 0)).view(x.sizes());
    }
    case Rule::kTotal: {
      // The sum is at fault, and the last element stands for it.
      auto bad = x.new_zeros({x.numel()}, at::kBool);
      bad.slice(0, -1).fill_(x.sum().item<int64_t>() != operand.limit);
      return bad.view(x.sizes());
    }
  }
  throw std::logic_error("a rule has no test");
}

std::vector<int64_t> offending_indices(const ops::CheckedOperand& operand, const at::Tensor& values,
                                       int64_t most) {
  const auto found = offending(operand, values).flatten().nonzero().contiguous();
  const auto* first = found.const_data_ptr<int64_t>();
  return {first, first + std::min(found.numel(), most)};
}

Number number_at(const at::Tensor& values, int64_t index) {
  const auto element = values.flatten()[index];
  if (values.is_floating_point()) return element.item<double>();
  return element.item<int64_t>();
}

}  // namespace torchrepro::replayer
