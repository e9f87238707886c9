#include "replayer/analysis/rounding.h"

#include <ATen/ops/randint.h>

#include <algorithm>
#include <cmath>

#include "pytorch/ops/accuracy.h"

namespace torchrepro::analysis {
namespace {

constexpr double kFloat64Roundoff = 0x1p-53;
constexpr double kFloat16Roundoff = 0x1p-11;
constexpr double kTf32Roundoff = kFloat16Roundoff;  // Both have 10 bits of mantissa.
constexpr double kBFloat16Roundoff = 0x1p-8;

// One value serves all 8-bit formats. It is the whole gap between two neighbours in e5m2.
constexpr double kFloat8Rounding = 0x1p-2;

constexpr double kFinestRoundingWithHeadroom = 0x1p-40;

double unit_roundoff(DType dtype, Float32Precision precision) {
  switch (c10::toRealValueType(static_cast<c10::ScalarType>(dtype))) {
    case c10::kDouble: return kFloat64Roundoff;
    case c10::kHalf: return kFloat16Roundoff;
    case c10::kBFloat16: return kBFloat16Roundoff;
    case c10::kFloat:
      if (precision == Float32Precision::kFull) return kFloat32Roundoff;
      return precision == Float32Precision::kTf32 ? kTf32Roundoff : kBFloat16Roundoff;
    default: return kFloat8Rounding;
  }
}

}  // namespace

Float32Precision float32_precision_of(const Capture& capture, const Op& op, bool on_gpu) {
  const Settings enables_tf32 = ops::accuracy_of(operator_of(capture, op)).tf32;
  if (on_gpu)
    return (op.settings & enables_tf32) != 0 ? Float32Precision::kTf32 : Float32Precision::kFull;
  // On the CPU, only matrix products have settings that lower the precision.
  if (enables_tf32 != kTf32Matmul) return Float32Precision::kFull;
  if ((op.settings & kBf16CpuMatmul) != 0) return Float32Precision::kBFloat16;
  return (op.settings & kTf32CpuMatmul) != 0 ? Float32Precision::kTf32 : Float32Precision::kFull;
}

double rounding_of(DType dtype, Float32Precision precision, Headroom headroom) {
  const double roundoff = unit_roundoff(dtype, precision);
  if (headroom == Headroom::kNone) return roundoff;
  return std::clamp(2 * roundoff, kFinestRoundingWithHeadroom, kFloat8Rounding);
}

at::Tensor random_errors(const Shape& sizes, double amount, const at::Generator& generator) {
  return at::randint(2, sizes, generator, at::kDouble).mul_(2).sub_(1).mul_(amount);
}

at::Tensor perturb(const at::Tensor& values, double amount, const at::Generator& generator) {
  return values.mul(random_errors(values.sizes().vec(), amount, generator).add_(1));
}

at::Tensor distance_between(const at::Tensor& left, const at::Tensor& right) {
  const auto same = left.isclose(right, 0, 0, /*equal_nan=*/true);
  return left.sub(right).abs().nan_to_num(INFINITY, INFINITY).masked_fill(same, 0);
}

}  // namespace torchrepro::analysis
