#include <algorithm>
#include <cmath>

#include "pytorch/ops/hazards.h"
#include "pytorch/ops/moves.h"
#include "pytorch/ops/names.h"
#include "replayer/analysis/advice_rows.h"

namespace torchrepro::analysis {
namespace {

using enum Advice;
using ops::Role;
using ops::Rule;
using Producer = Origin::Producer;

// The evidence from which the tables below choose the advice for a bad element.
struct BadOperand {
  const Capture& capture;
  const Op& op;
  const ops::Check& check;
  const Origin& origin;
  double value;
  double limit;  // 0 if the rule has no limit.
  bool is_integer;
  ValueSummary others;  // All members are 0 if only the extremes were saved.
  bool is_wrapped;

  [[nodiscard]] bool was_changed_by(const std::function<bool(const Op&)>& wanted) const {
    return std::ranges::any_of(origin.changed_by, [&](size_t i) { return wanted(capture.ops[i]); });
  }
  [[nodiscard]] bool has_zero() const {
    return others.valid_count > 0 && others.smallest_valid == 0;
  }
};

using OperandAdvice = AdviceRow<BadOperand>;

bool always(const BadOperand& /*e*/) { return true; }
bool is_negative(const BadOperand& e) { return e.value < 0; }
bool is_padding(const BadOperand& e) { return e.origin.produced_by == Producer::kCollatorPadding; }

bool is_inserted_by_collator(const BadOperand& e) {
  return e.origin.produced_by == Producer::kCollatorInserted;
}

// Converting a NaN or an inf to an integer gives the type's lowest or highest value. Programs also
// use the highest value as a marker, so that value counts only if the step computed it from floats.
bool is_converted_nan(const BadOperand& e) {
  const auto reads_floats = [&](const Op& op) {
    return !std::ranges::all_of(reads_of(e.capture, op), is_discrete, &View::dtype);
  };
  if (!e.is_integer) return false;
  if (e.value <= -0x1p63 || e.value == INT32_MIN) return true;
  return (e.value >= 0x1p63 || e.value == INT32_MAX) && e.was_changed_by(reads_floats);
}

// Returns true for the negative numbers that commonly mean padding, or a missing or special value.
bool is_usual_marker(int64_t value) {
  constexpr int64_t kLowestSmallMarker = -9;
  const bool ends_in_nines = (value - 1) % 100 == 0;
  return value < 0 && (value >= kLowestSmallMarker || value % 100 == 0 || ends_in_nines);
}

bool is_negative_marker(const BadOperand& e) {
  return e.value > INT32_MIN && is_usual_marker(static_cast<int64_t>(std::min(e.value, 0.0))) &&
         e.others.distinct_bad <= 1;
}

// Returns true if arithmetic in the step produced the value, in which case the data may be valid.
bool was_computed(const BadOperand& e) {
  return e.was_changed_by([&](const Op& op) {
    return ops::move_of(e.capture, op) == nullptr && !reads_of(e.capture, op).empty();
  });
}

bool was_wrapped(const BadOperand& e) { return e.is_wrapped && !is_padding(e) && !was_computed(e); }

// A marker must be the only bad value. Among other bad values it is more likely part of a range,
// such as -2 to 2, or the values of a blurred mask.
bool is_ignore_marker(const BadOperand& e) {
  return (e.value == -1 || e.value == -100 || (e.value == 255 && e.limit < 255)) &&
         e.others.distinct_bad <= 1;
}

// Returns true if -1 brings the number of distinct labels up to the number of classes, as with -1,
// 0 and 1 for three classes.
bool may_count_from_minus_one(const BadOperand& e) {
  return e.value == -1 && e.others.distinct_bad == 1 && e.others.distinct_valid == e.limit - 1 &&
         e.others.largest_valid == e.limit - 2;
}

// These two encodings of binary labels must be converted. Ignoring the bad label would drop one
// class, and the job would train on the other class alone.
bool is_minus_one_and_one(const BadOperand& e) {
  return e.value == -1 && e.limit <= 2 && e.others.distinct_bad == 1 && !e.has_zero();
}
bool is_zero_and_255(const BadOperand& e) {
  return e.value == 255 && e.limit <= 2 && e.others.distinct_bad == 1 &&
         e.others.largest_valid == 0;
}

bool is_one_past_last(const BadOperand& e) {
  return e.value == e.limit && e.others.distinct_bad == 1;
}

// One batch cannot prove that labels count from 1, since class 0 may be rare or may have come
// earlier. Shifting labels that include 0 ruins the training, so the advice only asks the user to
// check.
bool may_count_from_one(const BadOperand& e) { return is_one_past_last(e) && !e.has_zero(); }

// Returns true if several distinct bad values lie just above the last class.
bool has_more_classes(const BadOperand& e) {
  return e.others.distinct_bad > 1 && e.others.smallest_bad >= e.limit &&
         e.others.largest_bad < e.limit + 2 * e.others.distinct_bad;
}

// Returns true if the indices are position ids. Those count up from 0, or from 1 or 2 where a
// padding id comes first. A model that generates text has one position at a time, so there the
// evidence is a counting op such as arange.
bool are_positions(const BadOperand& e) {
  if (e.value < e.limit) return false;
  const auto counts = [&](const Op& op) { return ops::counts_up(operator_of(e.capture, op).name); };
  return e.others.counted_up >= std::max(e.limit - 2, 2.0) ||
         (e.origin.kind == Origin::Kind::kConstant && e.was_changed_by(counts));
}

// Returns true if the bad ids look like added tokens, to which a tokenizer gives the next free ids.
bool is_just_past_table(const BadOperand& e) {
  return e.others.distinct_bad > 0 && e.others.smallest_bad >= e.limit &&
         e.others.largest_bad < e.limit + std::max(e.limit / 100, 4.0);
}

bool is_past_end(const BadOperand& e) { return e.value >= e.limit; }

// Returns true for a probability that only rounding has pushed outside 0 to 1. Advising a sigmoid
// would be wrong for such a value.
bool is_rounded_past_unit_range(const BadOperand& e) {
  constexpr double kCoarsestRounding = 0x1p-7;
  return e.check.rule == Rule::kProbability && was_computed(e) && e.value >= -kCoarsestRounding &&
         e.value <= 1 + kCoarsestRounding;
}

constexpr OperandAdvice kForAnyOperand[] = {
    {kLookAtFloats, is_converted_nan},
    {kWidenIntegers, was_wrapped},
    {kEditCopy, [](const BadOperand& e) { return e.origin.produced_by == Producer::kEarlierEdit; }},
};

constexpr OperandAdvice kForLabels[] = {
    {kPadLabelsToIgnore, is_padding},
    {kCheckCollator, is_inserted_by_collator},
    {kCheckComputation, was_computed},
    {kMapSignedLabels, is_minus_one_and_one},
    {kScaleMask, is_zero_and_255},
    {kSeeWhetherFromMinusOne, may_count_from_minus_one},
    {kIgnoreMarker, is_ignore_marker},
    {kSeeWhetherFromOne, may_count_from_one},
    {kWidenForMoreClasses, has_more_classes},
    {kCheckStrayClass, is_one_past_last},
    {kCheckEncoding, always},
};

constexpr OperandAdvice kForTokens[] = {
    {kPadWithValidId, [](const BadOperand& e) { return is_padding(e) && e.value < 0; }},
    {kEnlargeTableForPadding, is_padding},
    {kShortenSequences, are_positions},
    {kCheckComputation, was_computed},
    {kReplaceNegativeIds, is_negative_marker},
    {kEnlargeTable, is_just_past_table},
    {kCheckVocabulary, is_past_end},
};

constexpr OperandAdvice kForIndices[] = {
    {kClampPaddingIndex,
     [](const BadOperand& e) {
       return is_padding(e) || (is_negative_marker(e) && !was_computed(e));
     }},
    {kCheckSizes, is_past_end},
    {kCheckComputation, was_computed},
};

constexpr OperandAdvice kForProbabilities[] = {
    {kLookForNan, [](const BadOperand& e) { return std::isnan(e.value); }},
    {kLeaveOneChoice,
     [](const BadOperand& e) { return e.check.rule == Rule::kDistribution && e.value == 0; }},
    {kApplySoftmax,
     [](const BadOperand& e) { return e.check.rule == Rule::kDistribution && e.value < 0; }},
    {kClampProbability, is_rounded_past_unit_range},
    {kScaleTargets, [](const BadOperand& e) { return e.check.operand == "target"; }},
    {kApplySigmoid, [](const BadOperand& e) { return e.check.rule == Rule::kProbability; }},
};

constexpr OperandAdvice kForCounts[] = {{kClampCount, is_negative}, {kDropEmptySequence, always}};

constexpr OperandAdvice kForValues[] = {
    {kRegularizeMatrix,
     [](const BadOperand& e) {
       return e.value > 0 && ops::reports_singular_matrix(e.capture, e.op);
     }},
    {kLearnLogarithm,
     [](const BadOperand& e) {
       return e.check.rule == Rule::kNonNegative && !e.is_integer && e.value < 0 &&
              (e.origin.kind == Origin::Kind::kWeight || e.origin.kind == Origin::Kind::kComputed);
     }},
};

}  // namespace

Advice advice_for_bad_element(const Capture& capture, const Failed& failure, const Origin& origin) {
  const auto operand = operand_of(capture, failure).value();
  const BadElement& bad = failure.bad_element.value();
  const BadOperand evidence{capture,
                            capture.ops[*failure.op],
                            *operand.check,
                            origin,
                            as_real(bad.value),
                            static_cast<double>(operand.limit.value_or(0)),
                            std::holds_alternative<int64_t>(bad.value),
                            bad.summary.value_or(ValueSummary()),
                            find_wrapped_integer(capture, failure).has_value()};
  if (const Advice advice = first_that_applies(kForAnyOperand, evidence); advice != kNone)
    return advice;
  switch (operand.check->role) {
    case Role::kLabel: return first_that_applies(kForLabels, evidence);
    case Role::kToken: return first_that_applies(kForTokens, evidence);
    case Role::kIndex: return first_that_applies(kForIndices, evidence);
    case Role::kProbability: return first_that_applies(kForProbabilities, evidence);
    case Role::kCount: return first_that_applies(kForCounts, evidence);
    case Role::kValue: return first_that_applies(kForValues, evidence);
  }
  return kNone;
}

}  // namespace torchrepro::analysis

namespace torchrepro {

std::optional<WrappedInteger> find_wrapped_integer(const Capture& capture, const Failed& failure) {
  const auto operand = operand_of(capture, failure);
  const auto* value = operand ? std::get_if<int64_t>(&failure.bad_element->value) : nullptr;
  if (value == nullptr || *value >= 0 || !operand->limit || ops::is_count(operand->check->rule))
    return std::nullopt;
  const ValueSummary all = failure.bad_element->summary.value_or(
      ValueSummary{.distinct_bad = 1, .smallest_bad = *value, .largest_bad = *value});
  for (const int bits : {8, 16, 32}) {
    const int64_t range = int64_t{1} << static_cast<unsigned>(bits);
    const bool fits =
        all.smallest_bad >= -range / 2 && all.largest_bad < 0 && all.largest_valid < range / 2;
    // If the limit is far above the dtype's range, nearly every value would have wrapped, so
    // wrapping is implausible.
    if (!fits || all.largest_bad + range >= *operand->limit || *operand->limit > 4 * range)
      continue;
    if (all.distinct_bad <= 2 && analysis::is_usual_marker(all.smallest_bad) &&
        analysis::is_usual_marker(all.largest_bad)) {
      break;
    }
    return WrappedInteger{bits, *value + range};
  }
  return std::nullopt;
}

}  // namespace torchrepro
