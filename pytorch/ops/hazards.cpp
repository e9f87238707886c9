#include "pytorch/ops/hazards.h"

#include <algorithm>

#include "pytorch/ops/checks.h"
#include "pytorch/ops/names.h"

namespace torchrepro::ops {
namespace {

struct HazardRow {
  std::string_view op;
  Hazard hazard;
};

// Each row names an op, and the usual way in which that op produces a NaN or an inf.
constexpr HazardRow kHazards[] = {
    {"_softmax", Hazard::kMaskedRow},
    {"_log_softmax", Hazard::kMaskedRow},
    {"_safe_softmax", Hazard::kMaskedRow},
    {"_masked_softmax", Hazard::kMaskedRow},
    {"_native_multi_head_attention", Hazard::kMaskedRow},
    {"_flash_attention_forward", Hazard::kMaskedRow},
    {"_efficient_attention_forward", Hazard::kMaskedRow},
    {"_scaled_dot_product_flash_attention", Hazard::kMaskedRow},
    {"_scaled_dot_product_flash_attention_for_cpu", Hazard::kMaskedRow},
    {"_scaled_dot_product_efficient_attention", Hazard::kMaskedRow},
    {"_scaled_dot_product_cudnn_attention", Hazard::kMaskedRow},
    {"_ctc_loss", Hazard::kTargetTooLong},
    {"_cudnn_ctc_loss", Hazard::kTargetTooLong},
    {"nll_loss_forward", Hazard::kAllLabelsIgnored},
    {"nll_loss2d_forward", Hazard::kAllLabelsIgnored},
    {"log", Hazard::kNotPositive},
    {"log2", Hazard::kNotPositive},
    {"log10", Hazard::kNotPositive},
    {"sqrt", Hazard::kNotPositive},
    {"rsqrt", Hazard::kNotPositive},
    {"acos", Hazard::kOutsideUnitRange},
    {"asin", Hazard::kOutsideUnitRange},
    {"atanh", Hazard::kOutsideUnitRange},
    {"exp", Hazard::kOverflow},
    {"exp2", Hazard::kOverflow},
    {"expm1", Hazard::kOverflow},
    {"div", Hazard::kZeroDivisor},
    {"reciprocal", Hazard::kZeroDivisor},
    {"pow", Hazard::kPowerOfZero},
    {"mean", Hazard::kEmptyInput},
};

}  // namespace

Hazard hazard_of(const Operator& op) {
  const auto* row = std::ranges::find(kHazards, table_name(op.name), &HazardRow::op);
  return row == std::end(kHazards) ? Hazard::kNone : row->hazard;
}

View divisor_or_labels(const Capture& capture, const Op& op) {
  return hazard_of(operator_of(capture, op)) == Hazard::kZeroDivisor
             ? reads_of(capture, op).back()
             : checked_operands(capture, op).at(0).view;
}

bool multiplies_by_zero(const Capture& capture, const Op& op) {
  if (table_name(operator_of(capture, op).name) != "mul") return false;
  const Value* factor = find_argument(capture, op, "other");
  return factor != nullptr && (*factor == Value{int64_t{0}} || *factor == Value{0.0});
}

bool reports_singular_matrix(const Capture& capture, const Op& op) {
  constexpr std::string_view kNeedRegularMatrix[] = {"cholesky", "inv", "solve", "lu_factor"};
  const Value* function = find_argument(capture, op, "api_name");
  const auto* name = function != nullptr ? function->as<std::string>() : nullptr;
  return name != nullptr && std::ranges::any_of(kNeedRegularMatrix, [&](std::string_view part) {
           return name->find(part) != std::string::npos;
         });
}

}  // namespace torchrepro::ops
