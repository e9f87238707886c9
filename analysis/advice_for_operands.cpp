#include <algorithm>
#include <cmath>

#include "analysis/advice_rows.h"
#include "ops/moves.h"
#include "ops/names.h"

namespace torchrepro::analysis {
namespace {

using enum Advice;
using ops::Role;
using ops::Rule;
using Author = Origin::Author;

struct BadOperand {
  const Capture& capture;
  const Op& op;
  const ops::Check& check;
  const Origin& origin;
  double value;
  double limit;  // 0 if there is none.
  bool is_integer;
  ValueSummary others;  // All 0 if only the extremes were saved.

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
bool is_padding(const BadOperand& e) { return e.origin.author == Author::kCollatorPadding; }

bool is_inserted_by_collator(const BadOperand& e) {
  return e.origin.author == Author::kCollatorInserted;
}

// The ends of the integer types, to which a NaN or an inf is converted.
bool is_converted_nan(const BadOperand& e) {
  return e.is_integer &&
         (std::abs(e.value) >= 0x1p63 || e.value == INT32_MIN || e.value == INT32_MAX);
}

// By arithmetic in the step, so that the data may be sound.
bool was_computed(const BadOperand& e) {
  return e.was_changed_by([&](const Op& op) {
    return ops::move_of(e.capture, op) == nullptr && !reads_of(e.capture, op).empty();
  });
}

bool is_ignore_marker(const BadOperand& e) {
  return e.value == -1 || e.value == -100 || (e.value == 255 && e.limit < 255);
}

// Ignoring such a label would drop one of two classes, and the job would train on the other alone.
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

// One batch cannot prove it: class 0 may be rare, or may have come earlier. Shifting labels that
// include 0 ruins the training, so the advice is to look.
bool may_count_from_one(const BadOperand& e) { return is_one_past_last(e) && !e.has_zero(); }

// Several values follow the last class closely.
bool has_more_classes(const BadOperand& e) {
  return e.others.distinct_bad > 1 && e.others.smallest_bad >= e.limit &&
         e.others.largest_bad < e.limit + 2 * e.others.distinct_bad;
}

// Positions count up from 0, or from 1 or 2 where a padding id comes first. When a model generates
// text there is one at a time, and then the op that counts shows what it is.
bool are_positions(const BadOperand& e) {
  if (e.value < e.limit) return false;
  const auto counts = [&](const Op& op) { return ops::counts_up(operator_of(e.capture, op).name); };
  return e.others.counted_up >= std::max(e.limit - 2, 2.0) ||
         (e.origin.kind == Origin::Kind::kConstant && e.was_changed_by(counts));
}

// A tokenizer gives each added token the next free id.
bool is_just_past_table(const BadOperand& e) {
  return e.others.largest_bad < e.limit + std::max(e.limit / 100, 4.0) && e.others.distinct_bad > 0;
}

constexpr OperandAdvice kForAnyOperand[] = {
    {kLookAtFloats, is_converted_nan},
    {kEditCopy, [](const BadOperand& e) { return e.origin.author == Author::kEarlierEdit; }},
};

constexpr OperandAdvice kForLabels[] = {
    {kPadLabelsToIgnore, is_padding},
    {kCheckCollator, is_inserted_by_collator},
    {kCheckComputation, was_computed},
    {kMapSignedLabels, is_minus_one_and_one},
    {kScaleMask, is_zero_and_255},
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
    {kReplaceNegativeIds, is_negative},
    {kEnlargeTable, is_just_past_table},
    {kCheckVocabulary, always},
};

constexpr OperandAdvice kForIndices[] = {
    {kClampPaddingIndex,
     [](const BadOperand& e) { return is_padding(e) || e.value == -1 || e.value == -100; }},
    {kCheckSizes, always},
};

constexpr OperandAdvice kForProbabilities[] = {
    {kLookForNan, [](const BadOperand& e) { return std::isnan(e.value); }},
    {kLeaveOneChoice,
     [](const BadOperand& e) { return e.check.rule == Rule::kDistribution && e.value == 0; }},
    {kApplySoftmax,
     [](const BadOperand& e) { return e.check.rule == Rule::kDistribution && e.value < 0; }},
    {kScaleTargets, [](const BadOperand& e) { return e.check.operand == "target"; }},
    {kApplySigmoid, [](const BadOperand& e) { return e.check.rule == Rule::kProbability; }},
};

constexpr OperandAdvice kForCounts[] = {{kClampCount, is_negative}, {kDropEmptySequence, always}};

constexpr OperandAdvice kForValues[] = {
    {kRegularizeMatrix, [](const BadOperand& e) { return e.check.rule == Rule::kZero; }},
    {kLearnLogarithm,
     [](const BadOperand& e) {
       return e.check.rule == Rule::kNonNegative && !e.is_integer && e.value < 0;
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
                            bad.summary.value_or(ValueSummary())};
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
