#include "replayer/analysis/verify/reference.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/view_as_real.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "pytorch/ops/accuracy.h"
#include "replayer/analysis/verify/promotions.h"
#include "replayer/engine/kernel.h"

namespace torchrepro::analysis {
namespace {

// Kernels for half precision compute in float32 and round once or twice, so they need less.
constexpr double kMargin = 16;
constexpr double kHalfPrecisionMargin = 6;

constexpr double kFloat32Rounding = 0x1p-24;
constexpr double kTf32Rounding = 0x1p-11;
constexpr double kBFloat16Rounding = 0x1p-8;

// How many roundings a position, such as (i + 0.5) * scale - 0.5, may be off by.
constexpr double kPositionRoundings = 4;

// Of the booleans or indices that follow from several ops, so many may be next to a threshold.
constexpr double kShareOfTies = 0.01;

struct Format {
  double rounding;
  double largest;
  double smallest;  // Below it, a kernel may give 0.
};

// Of a floating-point dtype, or of the parts of a complex one.
Format format_of(DType dtype) {
  const auto real = c10::toRealValueType(static_cast<c10::ScalarType>(dtype));
  if (real == c10::kDouble) return {0x1p-53, DBL_MAX, DBL_MIN};
  if (real == c10::kFloat) return {kFloat32Rounding, FLT_MAX, FLT_MIN};
  if (real == c10::kHalf) return {0x1p-11, 65504, 0x1p-24};
  if (real == c10::kBFloat16) return {kBFloat16Rounding, 0x1.fep127, FLT_MIN};
  return {0x1p-2, 240, 0x1p-6};  // The coarsest and the narrowest of 8 bits.
}

DType dtype_of(const at::Tensor& tensor) { return static_cast<DType>(tensor.scalar_type()); }

at::Tensor as_reals(const at::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor.to(at::kComplexDouble))
                             : tensor.to(at::kDouble);
}

// The largest magnitude below the limit.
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

const Output* find_like(const std::vector<Output>& outputs, const Output& wanted) {
  const auto found = std::ranges::find(outputs, wanted.id, &Output::id);
  return found != outputs.end() && found->values.sizes() == wanted.values.sizes() &&
                 is_discrete(dtype_of(found->values)) == is_discrete(dtype_of(wanted.values))
             ? &*found
             : nullptr;
}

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

Reference::Reference(const Capture& ops, bool on_gpu) : capture_(ops) {
  for (const Op& op : ops.ops) {
    const auto accuracy = ops::accuracy_of(operator_of(ops, op));
    uses_tf32_ |= on_gpu && (op.settings & accuracy.tf32) != 0;
    const bool accumulates_in_half =
        on_gpu && accuracy.tf32 == kTf32Matmul && (op.settings & kFp16Accumulation) != 0;
    const bool is_sparse = std::ranges::any_of(
        op.arguments, [](const Value& value) { return value.as<Sparse>() != nullptr; });
    sums_in_own_dtype_ |= accuracy.sums_in_own_dtype || accumulates_in_half || is_sparse;
    computes_positions_ |= accuracy.computes_positions;
    if (accuracy.tf32 == kTf32Matmul && !on_gpu) {
      uses_tf32_ |= (op.settings & kTf32CpuMatmul) != 0;
      uses_bfloat16_ |= (op.settings & kBf16CpuMatmul) != 0;
    }
  }
  for (const Op& op : ops.ops) {
    const bool is_pointwise = replayer::find_op(operator_of(ops, op)).hasTag(at::Tag::pointwise);
    for_each_view_in_op(op, [&](const View& view) {
      // Indices count too: an embedding bag adds one row for each.
      if (!is_pointwise)
        longest_sum_ = std::max(longest_sum_, static_cast<double>(element_count(view.sizes)));
      if (is_discrete(view.dtype)) return;
      rounding_ = std::max(rounding_, rounding_of(view.dtype));
      for (const int64_t size : view.sizes)
        longest_side_ = std::max(longest_side_, static_cast<double>(size));
    });
  }
  measure_inputs();
  expected_ = run(ops, DType::kFloat64);
}

double Reference::rounding_of(DType dtype) const {
  const double own = format_of(dtype).rounding;
  if (own != kFloat32Rounding) return own;
  return uses_bfloat16_ ? kBFloat16Rounding : uses_tf32_ ? kTf32Rounding : own;
}

void Reference::measure_inputs() {
  for (const Op& op : capture_.ops) {
    const bool needs_rows = ops::accuracy_of(operator_of(capture_, op)).is_root_of_difference;
    for (const Snapshot& snapshot : op.snapshots) {
      const View& view = snapshot.view;
      if (is_discrete(view.dtype) || snapshot.bytes.empty() || byte_count(view) == 0) continue;
      const auto values = as_reals(values_of(snapshot));
      largest_input_ =
          std::max(largest_input_, largest_below(values, format_of(view.dtype).largest));
      has_nan_input_ |= values.isnan().any().item<bool>();
      if (needs_rows)
        largest_squared_row_ =
            std::max(largest_squared_row_, largest_below(values.square().sum(-1), DBL_MAX));
    }
  }
}

Reference::Outputs Reference::run(const Capture& ops, DType real, Perturbation perturbation) const {
  Capture wide = in_float_dtype(ops, real);
  auto generator = at::detail::createCPUGenerator(perturbation.seed);
  for (size_t index = 0; index < wide.ops.size(); ++index) {
    for (size_t i = 0; i < wide.ops[index].snapshots.size(); ++i) {
      const Snapshot& given = ops.ops[index].snapshots[i];
      if (is_discrete(given.view.dtype) || given.bytes.empty()) continue;
      Snapshot& widened = wide.ops[index].snapshots[i];
      auto values = values_of(given).to(static_cast<c10::ScalarType>(widened.view.dtype));
      if (perturbation.direction != 0) {
        const auto steps = at::randint(2, given.view.sizes, generator, at::kDouble)
                               .mul_(2)
                               .sub_(1)
                               .mul_(perturbation.direction * rounding_of(given.view.dtype));
        // A grid's coordinate near 0 is added to 1, and so takes on the rounding of 1.
        const Value* grid = find_argument(ops, ops.ops[index], "grid");
        values = grid != nullptr && *grid == Value{given.view} ? values.add(steps)
                                                               : values.mul(steps.add(1));
      }
      widened.bytes = blob_of(values.contiguous());
    }
  }
  return run_case(wide);
}

std::vector<at::Tensor> Reference::also_right(const Output& expected) {
  if (!also_right_) {
    also_right_.emplace();
    for (const Capture& promoted : with_promoted_operands(capture_))
      also_right_->push_back(run(promoted, DType::kFloat64));
    if (computes_positions_ && rounding_ >= kFloat32Rounding)
      also_right_->push_back(run(capture_, DType::kFloat32));
  }
  std::vector<at::Tensor> tensors;
  for (const auto& outputs : *also_right_) {
    if (const Output* same = outputs ? find_like(*outputs, expected) : nullptr)
      tensors.push_back(same->values);
  }
  return tensors;
}

const Output* Reference::in_own_dtypes(const Output& expected) {
  if (!in_own_dtypes_) in_own_dtypes_ = run_case(capture_).value_or(std::vector<Output>());
  return find_like(*in_own_dtypes_, expected);
}

// Some kernels take a variance as the mean of the squares less the square of the mean, in float32.
// Its relative error then grows with the square of the mean over the deviation. That ratio is also
// how many roundings the normalized output moves by.
double Reference::error_of_variance() {
  const Output& normalized = expected_->front();
  if (is_discrete(dtype_of(normalized.values))) return 0;
  const auto right = as_reals(normalized.values);
  double movement = 0;
  for (const auto& values : moved(normalized)) {
    if (values.defined())
      movement = std::max(movement, largest_below(as_reals(values).sub(right), DBL_MAX));
  }
  const double ratio = movement / (rounding_ * std::max(largest_below(right, DBL_MAX), 1.0));
  return std::min(rounding_, kFloat32Rounding) * ratio * ratio;
}

// Kernels square in float32, unless they are given float64.
bool Reference::may_lose_squares() const {
  const Format format = format_of(rounding_ < kFloat32Rounding ? DType::kFloat64 : DType::kFloat32);
  const bool squares = std::ranges::any_of(
      capture_.operators, [](const Operator& op) { return ops::accuracy_of(op).squares_inputs; });
  const bool vanishes =
      largest_input_ > 0 && largest_input_ < std::sqrt(format.smallest / format.rounding);
  return squares && (vanishes || largest_input_ > std::sqrt(format.largest / longest_sum_) / 4);
}

// An undefined tensor for a run that failed, or gave another shape.
std::vector<at::Tensor> Reference::moved(const Output& expected) {
  if (moved_.empty()) {
    for (const Perturbation perturbation : {Perturbation{1, 1}, {1, -1}, {2, 1}, {3, -1}})
      moved_.push_back(run(capture_, DType::kFloat64, perturbation));
  }
  std::vector<at::Tensor> tensors;
  for (const auto& outputs : moved_) {
    const Output* same = outputs ? find_like(*outputs, expected) : nullptr;
    tensors.push_back(same != nullptr ? same->values : at::Tensor());
  }
  return tensors;
}

Comparison Reference::compare_discrete(const Output& found, const Output& expected) {
  auto wrong = found.values.ne(expected.values);
  if (wrong.any().item<bool>()) {
    for (const auto& values : also_right(expected))
      wrong = wrong.logical_and(found.values.ne(values));
  }
  if (wrong.any().item<bool>()) {
    for (const auto& values : moved(expected)) {
      if (!values.defined()) return SkipReason::kSensitive;
      wrong = wrong.logical_and(values.eq(expected.values));
    }
    if (const Output* eager = find_like(eager_, expected))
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
  const Format format = format_of(dtype_of(found.values));
  // What is too large for the dtype may come out as its largest value, or as an inf.
  const auto clamped = [&](const at::Tensor& values) {
    return as_reals(values).clamp(-format.largest, format.largest);
  };
  const auto right = clamped(expected.values);
  // Kernels differ in what they make of a NaN or an inf.
  auto is_judged = as_reals(expected.values).isfinite();
  // And the formats of 8 bits differ in what they make of a number that is too large.
  if (found.values.element_size() == 1) is_judged = right.abs().lt(format.largest);
  const auto distances = [&](const at::Tensor& values, const at::Tensor& from) {
    return clamped(values).sub(from).abs().nan_to_num(INFINITY, INFINITY).where(is_judged, 0);
  };
  const auto errors_of = [&](const at::Tensor& values) { return distances(values, right); };
  if (!is_judged.any().item<bool>()) return SkipReason::kSensitive;

  const double u = std::max(rounding_, rounding_of(dtype_of(found.values)));
  const double largest = largest_below(right, format.largest);
  const auto accuracy = ops::accuracy_of(operator_of(capture_, capture_.ops[found.id.op]));
  const double scale =
      accuracy.error_follows_input ? std::max({largest, largest_input_, 1.0}) : largest;
  const double margin = u > kFloat32Rounding ? kHalfPrecisionMargin : kMargin;
  auto errors = errors_of(found.values);
  if (accuracy.is_root_of_difference && largest_squared_row_ > 0) {
    // An error of e in the square of a distance d is one of at most e / max(d, sqrt(e)) in d.
    const double of_square = margin * u * 2 * largest_squared_row_;
    const auto explained = right.clamp_min(std::sqrt(of_square)).reciprocal().mul(of_square);
    errors = errors.where(errors.gt(explained), 0);
  }
  auto error = errors.max().item<double>();
  const double of_positions = accuracy.computes_positions
                                  ? kPositionRoundings * std::min(u, kFloat32Rounding) *
                                        longest_side_ * std::max(largest, largest_input_)
                                  : 0;
  const auto allowed_with = [&](double movement, double sum_rounding) {
    return (margin + std::sqrt(longest_sum_) * std::min(sum_rounding / u, 1.0)) *
               (movement + u * scale) +
           of_positions + margin * format.smallest;
  };
  const auto result = [&](double allowed) {
    return describe(found.id, as_reals(found.values), as_reals(expected.values), errors, allowed);
  };
  const double least = allowed_with(0, kFloat32Rounding);
  if (error <= least / 4) return result(least);
  for (const auto& values : also_right(expected))
    errors = errors.minimum(distances(found.values, clamped(values)));
  error = errors.max().item<double>();
  if (error <= least / 4) return result(least);

  double movement = 0;
  for (const auto& values : moved(expected))
    movement =
        std::max(movement, values.defined() ? errors_of(values).max().item<double>() : INFINITY);
  if (const Output* eager = find_like(eager_, expected))
    movement += errors_of(eager->values).max().item<double>();
  const double allowed = allowed_with(movement, kFloat32Rounding);
  if (error <= allowed)
    return error > least && allowed > largest / 2 ? Comparison(SkipReason::kSensitive)
                                                  : result(allowed);

  // The error is too large for one rounding of each input. Some kernels are known to make more.
  const bool may_overflow = largest_input_ > std::sqrt(format.largest / longest_sum_) / 4;
  const auto is_wrong = errors.gt(allowed);
  const bool is_finite = as_reals(found.values).isfinite().where(is_wrong, true).all().item<bool>();
  if (may_lose_squares() || (!is_finite && (may_overflow || has_nan_input_)))
    return SkipReason::kSensitive;
  if (sums_in_own_dtype_ && error <= allowed_with(movement, format.rounding))
    return SkipReason::kSensitive;
  if (accuracy.squares_inputs &&
      error <=
          allowed_with(movement + error_of_variance() * std::max(largest, 1.0), kFloat32Rounding)) {
    return SkipReason::kSensitive;
  }
  // A running sum may be off by one rounding for each term, and a step inside a kernel for half
  // precision may overflow or round to 0. That excuses only what the CPU's kernel gives too.
  const bool may_drift =
      sums_in_own_dtype_ && capture_.ops.size() == 1 && error <= longest_sum_ * u * (scale + error);
  const bool may_leave_range = u > kFloat32Rounding && (!is_finite || accuracy.computes_positions);
  if (const Output* own = may_drift || may_leave_range ? in_own_dtypes(expected) : nullptr) {
    auto agrees = as_reals(found.values).isclose(as_reals(own->values), 0, allowed, true);
    if (!may_drift && !accuracy.computes_positions)
      agrees = agrees.logical_and(as_reals(found.values).isfinite().logical_not());
    if (agrees.where(is_wrong, true).all().item<bool>()) return SkipReason::kSensitive;
  }
  return result(allowed);
}

Comparison Reference::compare(const std::vector<Output>& outputs) {
  if (!expected_) return SkipReason::kNoReference;
  const auto closeness = [](const Difference& one) {
    return one.allowed > 0 ? one.error / one.allowed : 0;
  };
  Comparison closest = SkipReason::kNotComparable;
  bool is_sensitive = false;
  for (const Output& found : outputs) {
    const Output* expected = find_like(*expected_, found);
    const bool discrete = is_discrete(dtype_of(found.values));
    // Where an op gives values and their indices, equal values may have other indices.
    const auto is_its_value = [&](const Output& other) {
      return other.id.op == found.id.op && !other.id.item && !is_discrete(dtype_of(other.values));
    };
    if (expected == nullptr || (discrete && std::ranges::any_of(outputs, is_its_value)) ||
        !ops::accuracy_of(operator_of(capture_, capture_.ops[found.id.op])).is_comparable) {
      continue;
    }
    Comparison one =
        discrete ? compare_discrete(found, *expected) : compare_floats(found, *expected);
    if (wrong_in(one) != nullptr) return one;
    const auto* difference = std::get_if<Difference>(&one);
    const auto* so_far = std::get_if<Difference>(&closest);
    is_sensitive |= difference == nullptr;
    if (difference != nullptr && (so_far == nullptr || closeness(*difference) > closeness(*so_far)))
      closest = std::move(one);
  }
  return is_sensitive && (capture_.ops.size() == 1 || closest.index() != 0) ? SkipReason::kSensitive
                                                                            : closest;
}

}  // namespace torchrepro::analysis
