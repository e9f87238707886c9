#include "replayer/engine/rules.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_unique.h>

#include "base/assertion.h"

namespace torchrepro::replayer {
namespace {

// Computes ValueSummary::counted_up along one dimension.
int64_t count_rising_elements(const at::Tensor& all, const Shape& bad, int64_t dim) {
  constexpr int64_t kLargestStart = 2;
  const int64_t* element = all.const_data_ptr<int64_t>();
  for (int64_t i = 0; i < all.dim(); ++i) element += bad[i] * all.stride(i);
  const auto at = [&](int64_t offset) { return element[offset * all.stride(dim)]; };
  if (at(0) <= 0 || all.select(dim, 0).max().item<int64_t>() > kLargestStart) return 0;
  // After the bad element, the sequence must keep rising, or end, or be followed by padding.
  const int64_t left = all.size(dim) - bad[dim] - 1;
  if (left > 0 && at(1) <= at(0) && at(1) != at(left)) return 0;
  int64_t count = 0;
  while (count < bad[dim] && at(-count - 1) == at(0) - count - 1) ++count;
  return count;
}

}  // namespace

at::Tensor bad_elements_in(const ops::CheckedOperand& operand, const at::Tensor& values) {
  using ops::Rule;
  // The values are widened first, because a bound of 300 does not fit a uint8 and float8 has no
  // comparisons.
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
      if (operand.only_row && x.dim() == 2) {
        bad.slice(0, 0, operand.only_row).zero_();
        bad.slice(0, *operand.only_row + 1).zero_();
      }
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
      // The rule is about the sum, so the last element is reported as the bad one.
      auto bad = x.new_zeros({x.numel()}, at::kBool);
      bad.slice(0, -1).fill_(x.sum().item<int64_t>() != operand.limit);
      return bad.view(x.sizes());
    }
  }
  fail_assertion("every rule has a test");
}

std::vector<int64_t> bad_indices(const ops::CheckedOperand& operand, const at::Tensor& values,
                                 int64_t most) {
  const auto found = bad_elements_in(operand, values).flatten().nonzero().contiguous();
  const auto* first = found.const_data_ptr<int64_t>();
  return {first, first + std::min(found.numel(), most)};
}

Number number_at(const at::Tensor& values, int64_t index) {
  const auto element = values.flatten()[index];
  if (values.is_floating_point()) return element.item<double>();
  return element.item<int64_t>();
}

ValueSummary summarize(const ops::CheckedOperand& operand, const at::Tensor& values,
                       const at::Tensor& bad, const Shape& first) {
  const auto all = values.to(at::kLong).contiguous();
  const auto valid = all.masked_select(operand.exempt ? ~bad & (all != *operand.exempt) : ~bad);
  // How many different values there are, the smallest and the largest.
  const auto spread_of = [](const at::Tensor& some) -> std::array<int64_t, 3> {
    if (some.numel() == 0) return {};
    return {std::get<0>(at::_unique(some)).numel(), some.min().item<int64_t>(),
            some.max().item<int64_t>()};
  };
  const auto of_valid = spread_of(valid);
  const auto of_bad = spread_of(all.masked_select(bad));
  ValueSummary summary{valid.numel(), of_valid[0], of_valid[1], of_valid[2],
                       of_bad[0],     of_bad[1],   of_bad[2]};

  for (int64_t dim = 0; dim < all.dim(); ++dim)
    summary.counted_up = std::max(summary.counted_up, count_rising_elements(all, first, dim));
  return summary;
}

}  // namespace torchrepro::replayer
