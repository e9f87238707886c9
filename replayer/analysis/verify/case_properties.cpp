#include "replayer/analysis/verify/case_properties.h"

#include <ATen/ops/view_as_real.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "pytorch/ops/accuracy.h"
#include "replayer/engine/kernel.h"
#include "replayer/engine/memory.h"

namespace torchrepro::analysis {
namespace {

// These are the margin k. Half-precision kernels compute in float32 and round only once or twice,
// so they need a smaller margin.
constexpr double kMargin = 16;
constexpr double kHalfPrecisionMargin = 6;

void measure_kernels(const Capture& ops, bool on_gpu, CaseProperties& properties) {
  for (const Op& op : ops.ops) {
    const auto accuracy = ops::accuracy_of(operator_of(ops, op));
    properties.float32_precision =
        std::max(properties.float32_precision, float32_precision_of(ops, op, on_gpu));
    const bool accumulates_in_half =
        on_gpu && accuracy.tf32 == kTf32Matmul && (op.settings & kFp16Accumulation) != 0;
    const bool is_sparse = std::ranges::any_of(
        op.arguments, [](const Value& value) { return value.as<Sparse>() != nullptr; });
    properties.sums_in_own_dtype |= accuracy.sums_in_own_dtype || accumulates_in_half || is_sparse;
    properties.computes_positions |= accuracy.computes_positions;
  }
}

void measure_views(const Capture& ops, CaseProperties& properties) {
  for (const Op& op : ops.ops) {
    const bool is_pointwise = replayer::find_op(operator_of(ops, op)).hasTag(at::Tag::pointwise);
    for_each_view_in_op(op, [&](const View& view) {
      // A tensor of indices bounds a sum too: an embedding bag adds one row for each index.
      const auto elements = static_cast<double>(element_count(view.sizes));
      if (!is_pointwise) properties.longest_sum = std::max(properties.longest_sum, elements);
      if (is_discrete(view.dtype)) return;
      properties.roundoff = std::max(properties.roundoff, properties.roundoff_of(view.dtype));
      for (const int64_t size : view.sizes)
        properties.longest_side = std::max(properties.longest_side, static_cast<double>(size));
    });
  }
}

void measure_inputs(const Capture& ops, CaseProperties& properties) {
  for (const Op& op : ops.ops) {
    const bool needs_rows = ops::accuracy_of(operator_of(ops, op)).is_root_of_difference;
    for (const Snapshot& snapshot : op.snapshots) {
      const View& view = snapshot.view;
      if (is_discrete(view.dtype) || snapshot.bytes.empty() || byte_count(view) == 0) continue;
      const auto values = as_reals(values_of(snapshot));
      properties.largest_input =
          std::max(properties.largest_input, largest_below(values, range_of(view.dtype).largest));
      properties.has_nan_input |= values.isnan().any().item<bool>();
      if (!needs_rows) continue;
      properties.largest_squared_row =
          std::max(properties.largest_squared_row, largest_below(values.square().sum(-1), DBL_MAX));
    }
  }
}

bool may_lose_squares(const Capture& ops, const CaseProperties& properties) {
  const bool squares = std::ranges::any_of(
      ops.operators, [](const Operator& op) { return ops::accuracy_of(op).squares_inputs; });
  // Kernels square in float32, unless they are given float64.
  const DType dtype = properties.roundoff < kFloat32Roundoff ? DType::kFloat64 : DType::kFloat32;
  const auto [largest, smallest] = range_of(dtype);
  const double least_safe = std::sqrt(smallest / rounding_of(dtype, Float32Precision::kFull));
  const bool vanishes = properties.largest_input > 0 && properties.largest_input < least_safe;
  return squares && (vanishes || properties.may_overflow(largest));
}

}  // namespace

double CaseProperties::margin_for(DType output) const {
  return roundoff_for(output) > kFloat32Roundoff ? kHalfPrecisionMargin : kMargin;
}

double CaseProperties::allowed_error(DType output, double scale, double movement,
                                     double sum_rounding) const {
  const double u = roundoff_for(output);
  const double margin = margin_for(output);
  return (margin + std::sqrt(longest_sum) * std::min(sum_rounding / u, 1.0)) *
             (movement + u * scale) +
         margin * range_of(output).smallest;
}

bool CaseProperties::may_overflow(double largest) const {
  return largest_input > std::sqrt(largest / longest_sum) / 4;
}

CaseProperties measure_case(const Capture& ops, bool on_gpu, double longest_sum) {
  CaseProperties properties{.longest_sum = longest_sum};
  measure_kernels(ops, on_gpu, properties);
  measure_views(ops, properties);
  measure_inputs(ops, properties);
  properties.may_lose_squares = may_lose_squares(ops, properties);
  return properties;
}

FloatRange range_of(DType dtype) {
  const auto real = c10::toRealValueType(static_cast<c10::ScalarType>(dtype));
  if (real == c10::kDouble) return {DBL_MAX, DBL_MIN};
  if (real == c10::kFloat) return {FLT_MAX, FLT_MIN};
  if (real == c10::kHalf) return {65504, 0x1p-24};
  if (real == c10::kBFloat16) return {0x1.fep127, FLT_MIN};
  return {240, 0x1p-6};  // This range fits within that of every 8-bit format.
}

at::Tensor as_reals(const at::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor.to(at::kComplexDouble))
                             : tensor.to(at::kDouble);
}

double largest_below(const at::Tensor& reals, double limit) {
  const auto sizes = reals.abs();
  return sizes.where(sizes.lt(limit), 0).max().item<double>();
}

at::Tensor values_of(const Snapshot& snapshot) {
  const auto& [kind, view, bytes] = snapshot;
  return replayer::host_tensor(bytes, view.dtype,
                               bytes.size() == byte_count(view) ? view.sizes : Shape())
      .expand(view.sizes);
}

}  // namespace torchrepro::analysis
