#include "analysis/advice.h"

#include "analysis/advice_rows.h"
#include "analysis/nan/blame.h"
#include "formats/facts.h"
#include "formats/process_end.h"

namespace torchrepro {
namespace {

using enum Advice;

Advice advice_for_job_end(const Capture& capture, const Diagnosis& diagnosis) {
  const JobEnd& job = diagnosis.job;
  if (job.set_up_fault) return kMendSetUp;
  if (job.refused && capture.end.error == ErrorKind::kMisplacedTensor) return kMoveTensor;
  if (job.refused && capture.end.error == ErrorKind::kNeedsHostTensor) return kMoveToHost;
  const Op* fatal = job.fatal_op ? &capture.ops[*job.fatal_op] : nullptr;
  if (fatal != nullptr && job.refused) {
    if (non_integer_operand(capture, *fatal)) return kConvertToLong;
    const bool cpu_accepts = diagnosis.mode == Mode::kCpu && diagnosis.replay.passed();
    return cpu_accepts && !device_of(capture, *fatal).is_cpu() ? kAvoidRefusedCall : kNone;
  }
  if (diagnosis.replay.failure() == nullptr && !suspect_compiled_runs(capture).empty())
    return kCompareCompiled;
  if (met_illegal_address(capture) && diagnosis.replay.failure() == nullptr) return kRunSanitizer;
  const bool on_device =
      capture.end.kind == ProcessEnd::Kind::kDeviceFault ||
      (capture.end.kind == ProcessEnd::Kind::kAlarm && !uses_only_cpu(capture)) ||
      (fatal != nullptr && !device_of(capture, *fatal).is_cpu());
  return on_device && diagnosis.mode == Mode::kCpu && diagnosis.replay.failure() == nullptr
             ? kReplayBlocking
             : kNone;
}

}  // namespace

std::optional<std::pair<std::string_view, DType>> non_integer_operand(const Capture& capture,
                                                                      const Op& op) {
  for (const auto* check : ops::checks_of(operator_of(capture, op))) {
    const auto* view = find_argument(capture, op, check->operand)->as<View>();
    if (view != nullptr && check->bound.kind != ops::Bound::Kind::kNone &&
        check->rule != ops::Rule::kMask && info(view->dtype).kind != NumberKind::kInteger) {
      return std::pair(check->operand, view->dtype);
    }
  }
  return std::nullopt;
}

Advice advice_to_record_again(const Capture& capture, const Diagnosis& diagnosis) {
  using enum Inconclusive::Reason;
  const auto* doubt = diagnosis.replay.doubt();
  if (!diagnosis.alarm || doubt == nullptr || capture.facts.contains(facts::kSavesAll) ||
      (doubt->reason != kAlarmNotSaved && doubt->reason != kNanFromUnsaved)) {
    return kNone;
  }
  // `--nan` stops only at a step that is trained on, and reads its weights then.
  const AlarmFindings& alarm = *diagnosis.alarm;
  const bool would_stop = !alarm.in_evaluation && !alarm.spoiled_buffer &&
                          !capture.facts.contains(facts::kSkippedSteps);
  return would_stop && !capture.facts.contains(facts::kWatchesNan) ? kRecordWithNan : kRecordInFull;
}

Advice choose_advice(const Capture& capture, const Diagnosis& diagnosis) {
  const Failed* failure = diagnosis.birth ? &*diagnosis.birth : diagnosis.replay.failure();
  if (diagnosis.job.out_of_memory) return kShrinkStep;
  if (const auto& alarm = diagnosis.alarm) {
    const Advice again = advice_to_record_again(capture, diagnosis);
    if (again != kNone && alarm->batch && alarm->batch->result == BatchCheck::Result::kNotFinite)
      return kMendBatch;
    if (failure != nullptr ? analysis::follows_from_divergence(capture, alarm->curve, *failure)
                           : alarm->curve.diverged) {
      return kLowerLearningRate;
    }
    if (again != kNone) return again;
  }
  if (failure == nullptr) return advice_for_job_end(capture, diagnosis);
  if (!failure->op) return diagnosis.findings != nullptr ? kNone : kReplayBlocking;
  if (diagnosis.recomputation.divergence) return kCompareOnGpu;
  if (failure->non_finite)
    return analysis::advice_for_non_finite(capture, *failure, diagnosis.origin);
  if (failure->bad_element)
    return analysis::advice_for_bad_element(capture, *failure, diagnosis.origin);
  return advice_for_job_end(capture, diagnosis);
}

}  // namespace torchrepro
