#include "replayer/analysis/verify/reference.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "pytorch/ops/accuracy.h"

namespace torchrepro::analysis {
namespace {

// A computed position, such as (i + 0.5) * scale - 0.5, may be off by this many roundings.
constexpr double kPositionRoundings = 4;

// In a case of several ops, this share of the booleans or indices may flip because they lie next to
// a threshold.
constexpr double kShareOfTies = 0.01;

Difference describe(const OutputId& id, const at::Tensor& found, const at::Tensor& expected,
                    const at::Tensor& errors, double allowed) {
  const auto worst = errors.argmax().item<int64_t>();
  const auto at_worst = [&](const at::Tensor& values) {
    return values.flatten()[worst].item<double>();
  };
  return {id,
          unravel(worst, errors.sizes().vec()),
          at_worst(found),
          at_worst(expected),
          at_worst(errors),
          allowed,
          errors.gt(allowed).sum().item<int64_t>(),
          errors.numel()};
}

}  // namespace

bool is_comparable(const Capture& ops, const std::vector<Output>& outputs, const Output& output) {
  // The indices of an op that returns values with their indices are not compared, since ties may be
  // broken either way.
  const auto is_its_value = [&](const Output& other) {
    return other.id.op == output.id.op && !other.id.item && !is_discrete(dtype_of(other.values));
  };
  return ops::accuracy_of(operator_of(ops, ops.ops[output.id.op])).is_comparable &&
         !(is_discrete(dtype_of(output.values)) && std::ranges::any_of(outputs, is_its_value));
}

Reference::Reference(const Capture& ops, bool on_gpu, double longest_sum)
    : capture_(ops), properties_(measure_case(ops, on_gpu, longest_sum)), runs_(ops, properties_) {}

// Returns the extra relative error of a kernel that computes a variance as E[x^2] - E[x]^2 in
// float32. That error grows with the square of mean / deviation. The ratio is estimated as the
// number of roundings by which the normalized output moves in the perturbed runs.
double Reference::error_of_variance() {
  const Output& normalized = runs_.in_float64()->front();
  if (is_discrete(dtype_of(normalized.values))) return 0;
  const auto right = as_reals(normalized.values);
  double movement = 0;
  for (const auto& values : runs_.perturbed(normalized)) {
    if (values.defined())
      movement = std::max(movement, largest_below(as_reals(values).sub(right), DBL_MAX));
  }
  const double ratio =
      movement / (properties_.roundoff * std::max(largest_below(right, DBL_MAX), 1.0));
  return std::min(properties_.roundoff, kFloat32Roundoff) * ratio * ratio;
}

Comparison Reference::compare_discrete(const Output& found, const Output& expected) {
  auto wrong = found.values.ne(expected.values);
  if (wrong.any().item<bool>()) {
    for (const auto& values : runs_.alternatives(expected))
      wrong = wrong.logical_and(found.values.ne(values));
  }
  if (wrong.any().item<bool>()) {
    for (const auto& values : runs_.perturbed(expected)) {
      if (!values.defined()) return SkipReason::kSensitive;
      wrong = wrong.logical_and(values.eq(expected.values));
    }
    if (const Output* eager = find_counterpart(eager_, expected))
      wrong = wrong.logical_and(eager->values.eq(expected.values));
    const double ties =
        capture_.ops.size() > 1 ? kShareOfTies * static_cast<double>(wrong.numel()) : 0;
    if (wrong.sum().item<double>() <= std::ceil(ties)) return SkipReason::kSensitive;
  }
  const auto own = found.values.to(at::kDouble);
  const auto right = expected.values.to(at::kDouble);
  return describe(found.id, own, right, own.sub(right).abs().clamp_min(1).mul(wrong), 0);
}

Comparison Reference::compare_floats(const Output& found, const Output& expected) {
  const DType dtype = dtype_of(found.values);
  const FloatRange range = range_of(dtype);
  // A value that is too large for the dtype may come out as the dtype's largest value, or as an
  // inf.
  const auto clamped = [&](const at::Tensor& values) {
    return as_reals(values).clamp(-range.largest, range.largest);
  };
  const auto right = clamped(expected.values);
  // Elements whose reference is a NaN or an inf are not compared, since kernels differ on those.
  auto is_judged = as_reals(expected.values).isfinite();
  // The 8-bit formats also differ in how they represent a number that is too large.
  if (found.values.element_size() == 1) is_judged = right.abs().lt(range.largest);
  const auto distances = [&](const at::Tensor& values, const at::Tensor& from) {
    return clamped(values).sub(from).abs().nan_to_num(INFINITY, INFINITY).where(is_judged, 0);
  };
  const auto errors_of = [&](const at::Tensor& values) { return distances(values, right); };
  if (!is_judged.any().item<bool>()) return SkipReason::kSensitive;

  const double u = properties_.roundoff_for(dtype);
  const double largest = largest_below(right, range.largest);
  const auto accuracy = ops::accuracy_of(operator_of(capture_, capture_.ops[found.id.op]));
  const double scale =
      accuracy.error_follows_input ? std::max({largest, properties_.largest_input, 1.0}) : largest;
  const double margin = properties_.margin_for(dtype);
  auto errors = errors_of(found.values);
  if (accuracy.is_root_of_difference && properties_.largest_squared_row > 0) {
    // An error e in the square of a distance d causes an error of at most e / max(d, sqrt(e)) in d.
    const double of_square = margin * u * 2 * properties_.largest_squared_row;
    const auto explained = right.clamp_min(std::sqrt(of_square)).reciprocal().mul(of_square);
    errors = errors.where(errors.gt(explained), 0);
  }
  auto error = errors.max().item<double>();
  const double of_positions = accuracy.computes_positions
                                  ? kPositionRoundings * std::min(u, kFloat32Roundoff) *
                                        properties_.longest_side *
                                        std::max(largest, properties_.largest_input)
                                  : 0;
  const auto allowed_with = [&](double movement, double sum_rounding) {
    return properties_.allowed_error(dtype, scale, movement, sum_rounding) + of_positions;
  };
  const auto result = [&](double allowed) {
    return describe(found.id, as_reals(found.values), as_reals(expected.values), errors, allowed);
  };
  const double least = allowed_with(0, kFloat32Roundoff);
  if (error <= kNearMiss * least) return result(least);
  for (const auto& values : runs_.alternatives(expected))
    errors = errors.minimum(distances(found.values, clamped(values)));
  error = errors.max().item<double>();
  if (error <= kNearMiss * least) return result(least);

  double movement = 0;
  for (const auto& values : runs_.perturbed(expected))
    movement =
        std::max(movement, values.defined() ? errors_of(values).max().item<double>() : INFINITY);
  if (const Output* eager = find_counterpart(eager_, expected))
    movement += errors_of(eager->values).max().item<double>();
  const double allowed = allowed_with(movement, kFloat32Roundoff);
  if (error <= allowed)
    return error > least && allowed > largest / 2 ? Comparison(SkipReason::kSensitive)
                                                  : result(allowed);

  // One rounding of each input does not explain the error. The checks below excuse the kernels that
  // are known to be less accurate.
  const bool may_overflow = properties_.may_overflow(range.largest);
  const auto is_wrong = errors.gt(allowed);
  const bool is_finite = as_reals(found.values).isfinite().where(is_wrong, true).all().item<bool>();
  if (properties_.may_lose_squares || (!is_finite && (may_overflow || properties_.has_nan_input)))
    return SkipReason::kSensitive;
  const double own_roundoff = rounding_of(dtype, Float32Precision::kFull);
  if (properties_.sums_in_own_dtype && error <= allowed_with(movement, own_roundoff))
    return SkipReason::kSensitive;
  if (accuracy.squares_inputs &&
      error <=
          allowed_with(movement + error_of_variance() * std::max(largest, 1.0), kFloat32Roundoff)) {
    return SkipReason::kSensitive;
  }
  // A running sum may be off by one rounding for each term, and an intermediate value in a
  // half-precision kernel may overflow or round to 0. Such an error is excused only if the CPU's
  // kernel gives the same result.
  const bool may_drift = properties_.sums_in_own_dtype && capture_.ops.size() == 1 &&
                         error <= properties_.longest_sum * u * (scale + error);
  const bool may_leave_range = u > kFloat32Roundoff && (!is_finite || accuracy.computes_positions);
  if (const Output* own = may_drift || may_leave_range ? runs_.in_own_dtypes(expected) : nullptr) {
    auto agrees = as_reals(found.values).isclose(as_reals(own->values), 0, allowed, true);
    if (!may_drift && !accuracy.computes_positions)
      agrees = agrees.logical_and(as_reals(found.values).isfinite().logical_not());
    if (agrees.where(is_wrong, true).all().item<bool>()) return SkipReason::kSensitive;
  }
  return result(allowed);
}

Comparison Reference::compare(const std::vector<Output>& outputs) {
  if (!runs_.in_float64()) return SkipReason::kNoReference;
  Comparison closest = SkipReason::kNotComparable;
  bool is_sensitive = false;
  for (const Output& found : outputs) {
    const Output* expected = find_counterpart(*runs_.in_float64(), found);
    if (expected == nullptr || !is_comparable(capture_, outputs, found)) continue;
    Comparison one = is_discrete(dtype_of(found.values)) ? compare_discrete(found, *expected)
                                                         : compare_floats(found, *expected);
    if (wrong_in(one) != nullptr) return one;
    is_sensitive |= std::holds_alternative<SkipReason>(one);
    keep_closer(closest, std::move(one));
  }
  return is_sensitive && (capture_.ops.size() == 1 || closest.index() != 0) ? SkipReason::kSensitive
                                                                            : closest;
}

}  // namespace torchrepro::analysis
