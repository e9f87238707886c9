#include "replayer/analysis/advice.h"

#include <algorithm>

#include "formats/facts.h"
#include "formats/process_end.h"
#include "replayer/analysis/advice_rows.h"
#include "replayer/analysis/nan/blame.h"
#include "replayer/engine/ancestry.h"
#include "replayer/engine/certainty_estimate.h"

namespace torchrepro {
namespace {

using enum Advice;

// Chooses the advice for a failure that a CPU replay did not reproduce.
Advice advice_to_replay_on_gpu(const Capture& capture, const Diagnosis& diagnosis) {
  const JobEnd& job = diagnosis.job;
  if (diagnosis.non_finite_event) {
    // A GPU replay cannot help if values were not saved, since it starts from the same snapshots.
    const auto* inconclusive = diagnosis.replay.inconclusive();
    if (uses_only_cpu(capture)) return kNone;
    if (inconclusive == nullptr) return kReplayBlocking;
    return inconclusive->reason == Inconclusive::Reason::kNanNotRepeated ? kRepeatOnGpu : kNone;
  }
  if (!job.fatal_op || job.error_is_late) {
    // A replay cannot find the op if no recorded op was running, or if those ops have passed again.
    const auto& stop = capture.device_stop;
    const bool is_cleared =
        stop && (stop->ops.empty() || stop->rerun == DeviceStop::Rerun::kPassed);
    return capture.end.kind == ProcessEnd::Kind::kDeviceFault && !is_cleared ? kReplayBlocking
                                                                             : kNone;
  }
  // A GPU replay adds nothing for a custom op: the diagnosis already names the op, and no replay
  // runs it.
  const Op& fatal = capture.ops[*job.fatal_op];
  const bool can_be_run = operator_of(capture, fatal).effect != Effect::kExternal;
  return can_be_run && !device_of(capture, fatal).is_cpu() ? kRepeatOnGpu : kNone;
}

// Returns true if a replay would know the op's inputs, had the recorder's budgets left no tensor
// out.
bool is_known_when_all_is_saved(Capture capture, size_t index) {
  for (Op& op : capture.ops) {
    for (Snapshot& snapshot : op.snapshots) {
      if (!snapshot.bytes.empty()) continue;
      snapshot = {SnapshotKind::kInput, snapshot.view, Blob(Bytes(info(snapshot.view.dtype).size))};
    }
  }
  return is_known(estimate_certainty(capture, {}).at(index));
}

bool follows_compiled_code(const Capture& capture, size_t index) {
  return std::ranges::any_of(replayer::ancestry_of(capture, index), [&](size_t op) {
    return is_in_inductor_graph(capture, capture.ops[op]);
  });
}

Advice advice_for_job_end(const Capture& capture, const Diagnosis& diagnosis) {
  const JobEnd& job = diagnosis.job;
  if (job.set_up_problem) return kFixSetUp;
  if (job.is_argument_error && capture.end.error == ErrorKind::kMisplacedTensor) return kMoveTensor;
  if (job.is_argument_error && capture.end.error == ErrorKind::kNeedsHostTensor) return kMoveToHost;
  const Op* fatal = job.fatal_op ? &capture.ops[*job.fatal_op] : nullptr;
  if (fatal != nullptr && job.is_argument_error) {
    if (non_integer_operand(capture, *fatal)) return kConvertToLong;
    const bool cpu_accepts = diagnosis.mode == Mode::kCpu && diagnosis.replay.passed();
    return cpu_accepts && !device_of(capture, *fatal).is_cpu() ? kAvoidRejectedCall : kNone;
  }
  if (diagnosis.replay.failure() == nullptr && !suspect_compiled_runs(capture).empty())
    return kCompareCompiled;
  if (met_illegal_address(capture) && diagnosis.replay.failure() == nullptr) return kRunSanitizer;
  return diagnosis.mode == Mode::kCpu && diagnosis.replay.failure() == nullptr
             ? advice_to_replay_on_gpu(capture, diagnosis)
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
  const auto* inconclusive = diagnosis.replay.inconclusive();
  if (!diagnosis.non_finite_event || inconclusive == nullptr ||
      (inconclusive->reason != kNonFiniteNotSaved && inconclusive->reason != kNanFromUnsaved)) {
    return kNone;
  }
  const NonFiniteEvent& event = *diagnosis.non_finite_event;
  const size_t op = inconclusive->op.value_or(event.op);
  if (!is_known_when_all_is_saved(capture, op))
    return follows_compiled_code(capture, op) ? kRecordEagerly : kNone;
  const auto lacks_bytes = [](const Op& one) {
    return std::ranges::any_of(one.snapshots, &Blob::empty, &Snapshot::bytes);
  };
  if (capture.facts.contains(facts::kSavesAll) || std::ranges::none_of(capture.ops, lacks_bytes))
    return kNone;
  // `--nan` helps only if its guard would stop the job, and the guard stops only at a training
  // step.
  const bool would_stop = !event.in_evaluation && !event.corrupted_buffer &&
                          !capture.facts.contains(facts::kSkippedSteps);
  // A stopped job is examined just as a paused job is.
  const bool would_help = would_stop && !capture.facts.contains(facts::kWatchesNan) &&
                          !capture.facts.contains(facts::kNotExplained) &&
                          !analysis::gathers_from_other_ranks(capture);
  return would_help ? kRecordWithNan : kRecordInFull;
}

Advice choose_advice(const Capture& capture, const Diagnosis& diagnosis) {
  const Failed* failure = diagnosis.first_nan ? &*diagnosis.first_nan : diagnosis.replay.failure();
  if (const auto& exhaustion = diagnosis.job.out_of_memory)
    return analysis::advice_for_memory(capture, *exhaustion);
  if (const auto& event = diagnosis.non_finite_event) {
    const Advice again = advice_to_record_again(capture, diagnosis);
    const auto* inconclusive = diagnosis.replay.inconclusive();
    const bool is_untraced =
        inconclusive != nullptr && inconclusive->reason == Inconclusive::Reason::kNanNotTraced;
    if ((again != kNone || is_untraced) && event->batch &&
        event->batch->result == BatchFiniteness::Result::kNotFinite)
      return kFixBatch;
    if (failure != nullptr ? analysis::follows_from_divergence(capture, event->curve, *failure)
                           : event->curve.diverged) {
      return kLowerLearningRate;
    }
    if (again != kNone) return again;
  }
  if (failure == nullptr) return advice_for_job_end(capture, diagnosis);
  if (!failure->op) return diagnosis.mode == Mode::kGpu ? kReplayBlocking : kNone;
  if (diagnosis.recomputation.divergence) return kCompareOnGpu;
  if (failure->fault) return analysis::advice_for_fault(capture, *failure);
  if (failure->non_finite)
    return analysis::advice_for_non_finite(capture, *failure, diagnosis.origin);
  if (failure->bad_element)
    return analysis::advice_for_bad_element(capture, *failure, diagnosis.origin);
  return advice_for_job_end(capture, diagnosis);
}

}  // namespace torchrepro
