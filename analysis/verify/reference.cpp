#include "analysis/verify/reference.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/view_as_real.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "ops/accuracy.h"
#include "replayer/kernel.h"

namespace torchrepro::analysis {
namespace {

// Kernels for half precision compute in float32 and round once or twice, so they need less.
constexpr double kMargin = 16;
constexpr double kHalfPrecisionMargin = 6;

constexpr double kFloat32Rounding = 0x1p-24;
constexpr double kTf32Rounding = 0x1p-11;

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
  if (real == c10::kBFloat16) return {0x1p-8, 0x1.fep127, FLT_MIN};
  return {0x1p-2, DBL_MAX, 0x1p-6};  // The coarsest of 8 bits.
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
    sums_in_own_dtype_ |= accuracy.sums_in_own_dtype;
  }
  for (const Op& op : ops.ops) {
    const bool is_pointwise = replayer::find_op(operator_of(ops, op)).hasTag(at::Tag::pointwise);
    for_each_view_in_op(op, [&](const View& view) {
      if (is_discrete(view.dtype)) return;
      rounding_ = std::max(rounding_, rounding_of(view.dtype));
      if (!is_pointwise)
        longest_sum_ = std::max(longest_sum_, static_cast<double>(element_count(view.sizes)));
    });
  }
  expected_ = run(0, 0);
}

double Reference::rounding_of(DType dtype) const {
  const double own = format_of(dtype).rounding;
  return uses_tf32_ && own == kFloat32Rounding ? kTf32Rounding : own;
}

// Each input is moved by one rounding, up or down at random. The other direction gives the
// opposite.
std::optional<std::vector<Output>> Reference::run(uint64_t seed, double direction) {
  Capture wide = in_float64(capture_);
  auto generator = at::detail::createCPUGenerator(seed);
  for (size_t index = 0; index < wide.ops.size(); ++index) {
    for (size_t i = 0; i < wide.ops[index].snapshots.size(); ++i) {
      const auto& [kind, view, bytes] = capture_.ops[index].snapshots[i];
      if (is_discrete(view.dtype) || bytes.empty()) continue;
      Snapshot& widened = wide.ops[index].snapshots[i];
      auto values = replayer::host_tensor(bytes, view.dtype,
                                          bytes.size() == byte_count(view) ? view.sizes : Shape())
                        .expand(view.sizes)
                        .to(static_cast<c10::ScalarType>(widened.view.dtype));
      if (direction != 0) {
        const auto signs = at::randint(2, view.sizes, generator, at::kDouble).mul_(2).sub_(1);
        values = values.mul(signs.mul_(direction * rounding_of(view.dtype)).add_(1));
      } else {
        largest_input_ = std::max(largest_input_,
                                  largest_below(as_reals(values), format_of(view.dtype).largest));
        has_nan_input_ |= values.isnan().any().item<bool>();
      }
      widened.bytes = blob_of(values.contiguous());
    }
  }
  return run_case(wide);
}

// An undefined tensor for a run that failed, or gave another shape.
std::vector<at::Tensor> Reference::moved(const Output& expected) {
  if (moved_.empty()) moved_ = {run(1, 1), run(1, -1), run(2, 1), run(3, -1)};
  std::vector<at::Tensor> tensors;
  for (const auto& outputs : moved_) {
    const Output* same = outputs ? find_like(*outputs, expected) : nullptr;
    tensors.push_back(same != nullptr ? same->values : at::Tensor());
  }
  return tensors;
}

Comparison Reference::compare_discrete(const Output& found, const Output& expected) {
  const auto differs = found.values.ne(expected.values);
  auto wrong = differs;
  if (differs.any().item<bool>()) {
    for (const auto& values : moved(expected)) {
      if (!values.defined()) return Unjudged::kSensitive;
      wrong = wrong.logical_and(values.eq(expected.values));
    }
    if (const Output* eager = find_like(eager_, expected))
      wrong = wrong.logical_and(eager->values.eq(expected.values));
    const double ties =
        capture_.ops.size() > 1 ? kShareOfTies * static_cast<double>(wrong.numel()) : 0;
    if (wrong.sum().item<double>() <= std::ceil(ties)) return Unjudged::kSensitive;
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
  const auto is_judged = as_reals(expected.values).isfinite();
  const auto errors_of = [&](const at::Tensor& values) {
    return clamped(values).sub(right).abs().nan_to_num(INFINITY, INFINITY).where(is_judged, 0);
  };
  if (!is_judged.any().item<bool>()) return Unjudged::kSensitive;
  const auto errors = errors_of(found.values);
  const auto error = errors.max().item<double>();

  const double u = std::max(rounding_, rounding_of(dtype_of(found.values)));
  const double largest = largest_below(right, format.largest);
  const bool follows_input =
      ops::accuracy_of(operator_of(capture_, capture_.ops[found.id.op])).error_follows_input;
  const double scale = follows_input ? std::max({largest, largest_input_, 1.0}) : largest;
  const double margin = u > kFloat32Rounding ? kHalfPrecisionMargin : kMargin;
  const auto allowed_with = [&](double movement, double sum_rounding) {
    return (margin + std::sqrt(longest_sum_) * std::min(sum_rounding / u, 1.0)) *
               (movement + u * scale) +
           margin * format.smallest;
  };
  const auto result = [&](double allowed) {
    return describe(found.id, as_reals(found.values), as_reals(expected.values), errors, allowed);
  };
  if (const double least = allowed_with(0, kFloat32Rounding); error <= least / 4)
    return result(least);

  double movement = 0;
  for (const auto& values : moved(expected))
    movement =
        std::max(movement, values.defined() ? errors_of(values).max().item<double>() : INFINITY);
  if (const Output* eager = find_like(eager_, expected))
    movement += errors_of(eager->values).max().item<double>();
  const double allowed = allowed_with(movement, kFloat32Rounding);
  // A square may overflow on the way, where the result would not.
  const bool may_overflow = largest_input_ > std::sqrt(format.largest / longest_sum_) / 4;
  const bool is_finite =
      as_reals(found.values).isfinite().logical_or(is_judged.logical_not()).all().item<bool>();
  if ((error > allowed && !is_finite && (may_overflow || has_nan_input_)) ||
      (error > allowed && sums_in_own_dtype_ && error <= allowed_with(movement, format.rounding)) ||
      (error <= allowed && error > allowed_with(0, kFloat32Rounding) && allowed > largest / 2)) {
    return Unjudged::kSensitive;
  }
  return result(allowed);
}

Comparison Reference::compare(const std::vector<Output>& outputs) {
  if (!expected_) return Unjudged::kNoReference;
  const auto closeness = [](const Difference& one) {
    return one.allowed > 0 ? one.error / one.allowed : 0;
  };
  Comparison closest = Unjudged::kNotComparable;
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
  return is_sensitive && (capture_.ops.size() == 1 || closest.index() != 0) ? Unjudged::kSensitive
                                                                            : closest;
}

}  // namespace torchrepro::analysis
