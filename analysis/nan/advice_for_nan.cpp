#include <algorithm>
#include <cmath>

#include "analysis/advice_rows.h"
#include "ops/hazards.h"

namespace torchrepro::analysis {
namespace {

using enum Advice;
using ops::Hazard;
using Source = NonFinite::Source;

struct NanEvidence {
  const NonFinite& found;
  const Origin& origin;
  Phase phase;
  Hazard hazard;
  bool in_float16;
  bool has_empty_input;

  // Among the operands behind the bad element, which are known for an elementwise op.
  [[nodiscard]] bool has_zero() const {
    return std::ranges::any_of(found.operands, [](const auto& one) { return one.second == 0; });
  }
};

constexpr AdviceRow<NanEvidence> kForNans[] = {
    {kReplayAllRanks, [](const NanEvidence& e) { return e.found.source == Source::kReceived; }},
    {kCheckWeight,
     [](const NanEvidence& e) {
       return e.found.source != Source::kMade && e.origin.kind == Origin::Kind::kWeight;
     }},
    {kMendInput,
     [](const NanEvidence& e) {
       return e.found.source != Source::kMade && e.origin.kind == Origin::Kind::kBatch;
     }},
    {kNone, [](const NanEvidence& e) { return e.found.source != Source::kMade; }},
    {kKeepWeightsInFloat32,
     [](const NanEvidence& e) { return e.in_float16 && e.phase == Phase::kOptimizer; }},
    {kLeaveFloat16,
     [](const NanEvidence& e) {
       return e.in_float16 && std::isinf(e.found.value) && !e.has_zero();
     }},
    {kAddEpsilonInside,
     [](const NanEvidence& e) { return e.phase == Phase::kBackward && e.has_zero(); }},
    // The rest is about the op that the user called, and a backward op is not that.
    {kNone, [](const NanEvidence& e) { return e.phase == Phase::kBackward; }},
    {kOpenMaskedRow,
     [](const NanEvidence& e) {
       return e.hazard == Hazard::kMaskedRow && e.found.made_from == -INFINITY;
     }},
    {kDropLongTarget,
     [](const NanEvidence& e) {
       return e.hazard == Hazard::kTargetTooLong && std::isinf(e.found.value);
     }},
    {kSkipIgnoredBatch,
     [](const NanEvidence& e) {
       return e.hazard == Hazard::kAllLabelsIgnored && std::isnan(e.found.value) &&
              !e.found.made_from;
     }},
    {kKeepPositive, [](const NanEvidence& e) { return e.hazard == Hazard::kNotPositive; }},
    {kClampToUnitRange, [](const NanEvidence& e) { return e.hazard == Hazard::kOutsideUnitRange; }},
    {kAvoidOverflow, [](const NanEvidence& e) { return e.hazard == Hazard::kOverflow; }},
    {kKeepDivisorFromZero,
     [](const NanEvidence& e) { return e.hazard == Hazard::kZeroDivisor && e.has_zero(); }},
    {kCheckEmptySelection,
     [](const NanEvidence& e) { return e.hazard == Hazard::kEmptyInput && e.has_empty_input; }},
};

}  // namespace

Advice advice_for_non_finite(const Capture& capture, const Failed& failure, const Origin& origin) {
  const Op& op = capture.ops[failure.op.value()];
  const NonFinite& found = failure.non_finite.value();
  const auto outputs = writes_of(capture, op);
  const auto is_empty = [](const View& view) { return element_count(view.sizes) == 0; };
  return first_that_applies(
      kForNans, NanEvidence{found, origin, op.phase, ops::hazard_of(operator_of(capture, op)),
                            found.tensor < outputs.size() &&
                                info(outputs[found.tensor].dtype).name == "float16",
                            std::ranges::any_of(reads_of(capture, op), is_empty)});
}

}  // namespace torchrepro::analysis
