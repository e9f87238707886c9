#include "ops/hazards.h"

#include <algorithm>

#include "ops/names.h"

namespace torchrepro::ops {
namespace {

using enum Hazard;

struct Row {
  std::string_view op;
  Hazard hazard;
};

constexpr Row kRows[] = {
    {"_softmax", kMaskedRow},
    {"_log_softmax", kMaskedRow},
    {"_safe_softmax", kMaskedRow},
    {"_masked_softmax", kMaskedRow},
    {"_native_multi_head_attention", kMaskedRow},
    {"_flash_attention_forward", kMaskedRow},
    {"_efficient_attention_forward", kMaskedRow},
    {"_scaled_dot_product_flash_attention", kMaskedRow},
    {"_scaled_dot_product_flash_attention_for_cpu", kMaskedRow},
    {"_scaled_dot_product_efficient_attention", kMaskedRow},
    {"_scaled_dot_product_cudnn_attention", kMaskedRow},
    {"_ctc_loss", kTargetTooLong},
    {"_cudnn_ctc_loss", kTargetTooLong},
    {"nll_loss_forward", kAllLabelsIgnored},
    {"nll_loss2d_forward", kAllLabelsIgnored},
    {"log", kNotPositive},
    {"log2", kNotPositive},
    {"log10", kNotPositive},
    {"sqrt", kNotPositive},
    {"rsqrt", kNotPositive},
    {"acos", kOutsideUnitRange},
    {"asin", kOutsideUnitRange},
    {"atanh", kOutsideUnitRange},
    {"exp", kOverflow},
    {"exp2", kOverflow},
    {"expm1", kOverflow},
    {"div", kZeroDivisor},
    {"reciprocal", kZeroDivisor},
    {"mean", kEmptyInput},
};

}  // namespace

Hazard hazard_of(const Operator& op) {
  const auto* row = std::ranges::find(kRows, table_name(op.name), &Row::op);
  return row == std::end(kRows) ? kNone : row->hazard;
}

}  // namespace torchrepro::ops
