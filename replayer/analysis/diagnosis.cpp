#include "replayer/analysis/diagnosis.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "base/debug_log.h"
#include "base/process_memory.h"
#include "base/text.h"
#include "formats/facts.h"
#include "formats/kernel_launch.h"
#include "replayer/analysis/capture_contents.h"
#include "replayer/analysis/faults/examine.h"
#include "replayer/analysis/faults/locate.h"
#include "replayer/analysis/model_findings.h"
#include "replayer/analysis/nan/blame.h"
#include "replayer/analysis/nan/first_nan.h"
#include "replayer/analysis/samples/batch_defect.h"
#include "replayer/engine/libraries.h"
#include "replayer/engine/triton_helper.h"

namespace torchrepro {
namespace {

constexpr double kQuickTimeout = 60;
constexpr double kQuickSecondsForRecomputing = 15;
constexpr double kSecondsForRecomputing = 120;

// Returns how many bytes a replay may allocate while the job is still running, so that this process
// and the replay together use no more than the job's peak. Returns 0, the default cap, if the job
// has ended.
int64_t memory_beside_job(const Capture& capture) {
  constexpr int64_t kLeast = 32 << 20;
  // The limit also counts the stacks of the replay's threads, which stay almost untouched.
  constexpr int64_t kStackOfThread = 8 << 20;
  const auto peak = parse_integer(fact(capture, facts::kPeakHostBytes));
  if (!peak) return 0;
  const int64_t threads =
      std::max<int64_t>(parse_integer(fact(capture, facts::kThreads)).value_or(1),
                        std::thread::hardware_concurrency());
  return std::max(*peak - private_memory(::getpid()), kLeast) + threads * kStackOfThread;
}

std::optional<Failed> first_nan_behind_bad_element(const Capture& capture, const Failed& failure,
                                                   const ReplayOptions& options) {
  const auto on_cpu = options.in_mode(Mode::kCpu);
  if (failure.fault) {
    const auto& suspect = failure.fault->suspect;
    if (!suspect || std::isfinite(as_real(suspect->value))) return std::nullopt;
    const auto tensors = named_tensors_of(capture, capture.ops[*failure.op]);
    return find_first_nan(capture, *failure.op, tensors[suspect->tensor].view, suspect->position,
                          on_cpu);
  }
  const auto operand = operand_of(capture, failure);
  if (!operand || std::isfinite(as_real(failure.bad_element->value))) return std::nullopt;
  return find_first_nan(capture, *failure.op, operand->view, failure.bad_element->position, on_cpu);
}

bool may_come_from_a_kernel(const Capture& capture, const Origin& origin) {
  return origin.kind == Origin::Kind::kUnknown ||
         std::ranges::any_of(origin.changed_by, [&](size_t op) {
           return !device_of(capture, capture.ops[op]).is_cpu();
         });
}

// Sets the diagnosis's origin, recomputation and first NaN.
void trace_bad_value(const Capture& capture, const Failed& failure, const ReplayOptions& options,
                     Depth depth, Diagnosis& diagnosis) {
  const bool quick = depth == Depth::kDataMovementOnly;
  diagnosis.origin = find_origin(capture, failure, options, depth);
  if (diagnosis.non_finite_event && diagnosis.origin.kind == Origin::Kind::kComputed &&
      !diagnosis.origin.samples) {
    if (const auto sample =
            analysis::only_sample_to_blame(capture, *diagnosis.non_finite_event, failure)) {
      diagnosis.origin.samples = std::vector{*sample};
      diagnosis.origin.is_alone = true;
    }
  }
  if (!failure.fault && may_come_from_a_kernel(capture, diagnosis.origin)) {
    ReplayOptions bounded = options;
    bounded.timeout =
        std::min(options.timeout, quick ? kQuickSecondsForRecomputing : kSecondsForRecomputing);
    diagnosis.recomputation = recompute_bad_value(capture, failure, bounded);
  }
  if (diagnosis.recomputation.divergence) {
    diagnosis.origin = {};  // The data that went into the op is not to blame.
  } else {
    diagnosis.first_nan = first_nan_behind_bad_element(capture, failure, options);
  }
}

// `options` are those of the search for the origin, and `replay_mode` is the mode of the replay.
Diagnosis diagnose_failure(const Capture& capture, const ReplayOptions& options, Replay replay,
                           Depth depth, Mode replay_mode) {
  Diagnosis diagnosis = diagnosis_of(capture, replay_mode, std::move(replay));
  const Failed* failure = diagnosis.replay.failure();
  // After training has diverged, the weights overflow on any sample, so no sample is to blame.
  const bool diverged =
      failure != nullptr && diagnosis.non_finite_event &&
      analysis::follows_from_divergence(capture, diagnosis.non_finite_event->curve, *failure);
  if (failure != nullptr && !diverged) {
    auto stored = stored_findings(capture, *failure);
    // The search for the samples may have run out of time while the job was recorded.
    const bool may_find_more = depth > Depth::kDataMovementOnly && stored && !failure->fault &&
                               !stored->origin.samples &&
                               examine_contents(capture).weights == CaptureContents::Weights::kAll;
    if (stored && !may_find_more) {
      diagnosis.origin = std::move(stored->origin);
      diagnosis.recomputation = std::move(stored->recomputation);
      diagnosis.first_nan = std::move(stored->first_nan);
    } else {
      trace_bad_value(capture, *failure, options, depth, diagnosis);
    }
  }
  if (!diverged) add_batch_defect(capture, diagnosis);
  diagnosis.advice = choose_advice(capture, diagnosis);
  return diagnosis;
}

// Examines a fault that the recording left unexamined. With trust, a Triton kernel is also run
// again, and then counts as replayed if it goes outside a tensor.
void examine_recorded_fault(const Capture& capture, Replay& replay, const ReplayOptions& options,
                            bool repeats) {
  auto* failure = std::get_if<Failed>(&replay.outcome);
  if (failure == nullptr || !failure->fault) return;
  repeats &= can_run_triton(capture, capture.ops[*failure->op]) &&
             failure->fault->evidence != KernelFault::Evidence::kRefusedLaunch;
  if (failure->fault->is_examined && !repeats) return;
  Failed again = *failure;
  again.fault->access.reset();
  examine_fault(capture, again, options);
  if (again.fault->access) replay.is_from_recording = false;
  if (!failure->fault->access) *failure = std::move(again);
}

// Returns whether a replay that passes has run the op of the fault as the job did.
bool is_repeatable(const Capture& capture, const Failed& failure) {
  const Operator& op = operator_of(capture, capture.ops[*failure.op]);
  return failure.fault->evidence != KernelFault::Evidence::kFreedMemory &&
         (op.effect != Effect::kExternal || was_loaded(op));
}

}  // namespace

Diagnosis diagnosis_of(const Capture& capture, Mode mode, Replay replay) {
  return {mode, std::move(replay), examine_job_end(capture), examine_non_finite_event(capture)};
}

Diagnosis diagnose(const Capture& capture, const ReplayOptions& options, RecordedFault use) {
  debug_log("diagnosing {} ops in mode {}", capture.ops.size(), name_of(options.mode));
  const auto fault = use != RecordedFault::kNever ? recorded_fault(capture) : std::nullopt;
  const bool can_repeat = fault && is_repeatable(capture, *fault);
  // Running a whole model is pointless if the answer will come from the recording.
  const bool is_settled =
      fault && (!can_repeat || (use == RecordedFault::kAlways &&
                                !was_loaded(operator_of(capture, capture.ops[*fault->op]))));
  Replay found = is_settled ? replay(capture, options, Depth::kDataMovementOnly)
                            : replay_to_cause(capture, options);
  const bool op_passes = use == RecordedFault::kUnlessOpPasses && can_repeat && found.passed();
  if (use != RecordedFault::kNever && !op_passes && !found.lacks_gpu()) {
    overrule_by_recording(capture, found);
    examine_recorded_fault(capture, found, options, /*repeats=*/true);
  }
  // What was found while recording holds even if the op's inputs were too large to keep, or if the
  // op makes the value only on the job's device.
  if (found.failure() == nullptr && options.mode == Mode::kCpu) {
    if (auto stored = stored_first_nan(capture)) {
      found.outcome = std::move(*stored);
      found.is_from_recording = true;
    }
  }
  return diagnose_failure(capture, options.in_mode(Mode::kCpu), std::move(found), Depth::kKnown,
                          options.mode);
}

Diagnosis diagnose_in_mode(const Capture& capture, const ReplayOptions& options, Replay replay) {
  return diagnose_failure(capture, options, std::move(replay), Depth::kKnown, options.mode);
}

Diagnosis diagnose_quickly(const Capture& capture, const ReplayOptions& options, Replay replay) {
  return diagnose_failure(capture, options.in_mode(Mode::kCpu), std::move(replay),
                          Depth::kDataMovementOnly, options.mode);
}

ReplayOptions options_while_recording(const Capture& capture) {
  return {.quiet = true, .timeout = kQuickTimeout, .memory = memory_beside_job(capture)};
}

Diagnosis diagnose_with_model(const Capture& capture) {
  const ReplayOptions options = options_while_recording(capture);
  Replay found = replay(capture, options, Depth::kDataMovementOnly);
  if (found.failure() == nullptr) found = replay(capture, options, Depth::kKnown);
  overrule_by_recording(capture, found);
  return diagnose_failure(capture, options, std::move(found), Depth::kKnown, options.mode);
}

Diagnosis diagnose_quickly(const Capture& capture) {
  const ReplayOptions options = options_while_recording(capture);
  if (find_nan_check(capture)) return diagnose(capture, options);
  debug_log("diagnosing {} ops from their saved operands", capture.ops.size());
  Replay found = replay(capture, options, Depth::kDataMovementOnly);
  overrule_by_recording(capture, found);
  examine_recorded_fault(capture, found, options, /*repeats=*/false);
  return diagnose_quickly(capture, options, std::move(found));
}

}  // namespace torchrepro
