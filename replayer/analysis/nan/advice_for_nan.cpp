#include <algorithm>
#include <cmath>

#include "formats/facts.h"
#include "formats/kernel_launch.h"
#include "pytorch/ops/hazards.h"
#include "replayer/analysis/advice_rows.h"

namespace torchrepro::analysis {
namespace {

using enum Advice;
using ops::Hazard;
using Source = NonFinite::Source;

// Rounding can carry an argument at most this far out of its function's domain, even in bfloat16.
constexpr double kRoundedPastDomain = 0x1p-7;

// Above this argument, exp overflows in float32 too.
constexpr double kLargestFloat32Exponent = 88;

// The evidence from which the table below chooses the advice for a NaN or an inf.
struct NanEvidence {
  const Capture& capture;
  size_t index;
  const Op& op;
  const NonFinite& found;
  const Origin& origin;
  Hazard hazard;
  bool in_float16;

  [[nodiscard]] bool was_made() const { return found.source == Source::kMade; }
  [[nodiscard]] bool was_already_in_weight() const {
    return !was_made() && origin.kind == Origin::Kind::kWeight;
  }

  // These return the first and last operand of the element that is not finite. The operands are
  // known only for an elementwise op, so for any other op both functions return NaN.
  [[nodiscard]] double first_operand() const {
    return found.operands.empty() ? NAN : found.operands.front().second;
  }
  [[nodiscard]] double last_operand() const {
    return found.operands.empty() ? NAN : found.operands.back().second;
  }
};

bool has_zero_divisor(const NanEvidence& e) {
  return e.hazard == Hazard::kZeroDivisor && e.last_operand() == 0;
}

bool is_zero_by_zero(const NanEvidence& e) {
  return has_zero_divisor(e) && e.first_operand() == 0 && std::isnan(e.found.value);
}

// Returns true if the op's first operand is a loss function's result, or is computed from such a
// result within a few ops.
bool divides_a_loss(const NanEvidence& e) {
  constexpr int kMostOpsBetween = 3;
  auto read = reads_of(e.capture, e.op);
  int followed = 0;
  for (size_t index = e.index; index-- > 0 && !read.empty() && followed <= kMostOpsBetween;) {
    const Op& earlier = e.capture.ops[index];
    if (std::ranges::count(writes_of(e.capture, earlier), read[0].storage, &View::storage) == 0)
      continue;
    if (ops::hazard_of(operator_of(e.capture, earlier)) == Hazard::kAllLabelsIgnored) return true;
    read = reads_of(e.capture, earlier);
    ++followed;
  }
  return false;
}

// Returns true if every label is ignored, so that the mean loss is 0 / 0. Either the loss function
// takes the mean itself, or the program divides the summed loss by the number of labels, as
// transformers does.
bool has_no_label_that_counts(const NanEvidence& e) {
  if (e.hazard == Hazard::kAllLabelsIgnored) return std::isnan(e.found.value) && !e.found.made_from;
  return is_zero_by_zero(e) && divides_a_loss(e);
}

// Returns true if a library other than torch made the call, so that the user cannot edit the call.
bool is_called_by_library(const NanEvidence& e) {
  for (const Frame* frame : stack_of(e.capture, e.op)) {
    if (!frame->installed) return false;
    if (frame->file.find("/torch/") == std::string::npos) return true;
  }
  return false;
}

bool is_far_outside_domain(const NanEvidence& e) {
  if (e.hazard == Hazard::kNotPositive) return e.first_operand() < -kRoundedPastDomain;
  return e.hazard == Hazard::kOutsideUnitRange &&
         std::abs(e.first_operand()) > 1 + kRoundedPastDomain;
}

// Returns true if the result would be finite in a wider dtype.
bool overflows_only_in_float16(const NanEvidence& e) {
  if (!e.in_float16 || !std::isinf(e.found.value)) return false;
  if (e.hazard == Hazard::kOverflow) return e.first_operand() < kLargestFloat32Exponent;
  const auto is_zero = [](const auto& operand) { return operand.second == 0; };
  return e.hazard != Hazard::kOutsideUnitRange && e.hazard != Hazard::kTargetTooLong &&
         !reads_of(e.capture, e.op).empty() && std::ranges::none_of(e.found.operands, is_zero);
}

bool has_infinite_derivative(const NanEvidence& e) {
  const bool is_root_or_power =
      e.hazard == Hazard::kNotPositive || e.hazard == Hazard::kPowerOfZero;
  return e.op.phase == Phase::kBackward &&
         (has_zero_divisor(e) || (is_root_or_power && e.first_operand() == 0));
}

bool has_empty_input(const NanEvidence& e) {
  return std::ranges::any_of(reads_of(e.capture, e.op),
                             [](const View& view) { return element_count(view.sizes) == 0; });
}

constexpr AdviceRow<NanEvidence> kForNans[] = {
    {kLookAtOtherRanks, [](const NanEvidence& e) { return e.found.source == Source::kReceived; }},
    {kCheckWeight,
     [](const NanEvidence& e) { return e.was_already_in_weight() && e.op.step == 0; }},
    {kStopAtCorruptedWeight,
     [](const NanEvidence& e) {
       return e.was_already_in_weight() && !e.capture.facts.contains(facts::kWatchesNan);
     }},
    {kCheckWritesToWeight, [](const NanEvidence& e) { return e.was_already_in_weight(); }},
    {kFixInput,
     [](const NanEvidence& e) { return !e.was_made() && e.origin.kind == Origin::Kind::kBatch; }},
    {kNone, [](const NanEvidence& e) { return !e.was_made(); }},

    {kKeepWeightsInFloat32,
     [](const NanEvidence& e) { return e.in_float16 && e.op.phase == Phase::kOptimizer; }},
    {kLeaveFloat16, overflows_only_in_float16},
    {kNone, [](const NanEvidence& e) { return e.op.phase == Phase::kOptimizer; }},

    // The fix for these rows is in the data, so it does not matter who called the op.
    {kUnmaskRow,
     [](const NanEvidence& e) {
       return e.hazard == Hazard::kMaskedRow && e.found.made_from == -INFINITY;
     }},
    {kDropLongTarget,
     [](const NanEvidence& e) {
       return e.hazard == Hazard::kTargetTooLong && std::isinf(e.found.value);
     }},
    {kSkipIgnoredRow,
     [](const NanEvidence& e) { return has_no_label_that_counts(e) && !e.found.position.empty(); }},
    {kSkipIgnoredBatch, has_no_label_that_counts},
    {kCheckEmptySelection,
     [](const NanEvidence& e) { return e.hazard == Hazard::kEmptyInput && has_empty_input(e); }},

    // The remaining rows are for fixes that change the call.
    {kNone, [](const NanEvidence& e) { return is_opaque_launch(e.capture, e.op); }},
    {kCheckLibraryInput, is_called_by_library},
    {kAddEpsilonInside, has_infinite_derivative},
    // The user did not call a backward op, so advice about its arguments would mislead.
    {kNone, [](const NanEvidence& e) { return e.op.phase == Phase::kBackward; }},
    {kCheckFarArgument, is_far_outside_domain},
    {kKeepPositive, [](const NanEvidence& e) { return e.hazard == Hazard::kNotPositive; }},
    {kClampToUnitRange, [](const NanEvidence& e) { return e.hazard == Hazard::kOutsideUnitRange; }},
    {kAvoidOverflow, [](const NanEvidence& e) { return e.hazard == Hazard::kOverflow; }},
    {kFindEmptyDivisor, is_zero_by_zero},
    {kKeepDivisorFromZero, has_zero_divisor},
};

}  // namespace

Advice advice_for_non_finite(const Capture& capture, const Failed& failure, const Origin& origin) {
  const size_t index = failure.op.value();
  const Op& op = capture.ops[index];
  const NonFinite& found = failure.non_finite.value();
  const auto outputs = writes_of(capture, op);
  const bool in_float16 =
      found.tensor < outputs.size() && info(outputs[found.tensor].dtype).name == "float16";
  return first_that_applies(kForNans,
                            NanEvidence{capture, index, op, found, origin,
                                        ops::hazard_of(operator_of(capture, op)), in_float16});
}

}  // namespace torchrepro::analysis
