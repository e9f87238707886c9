#include "replayer/report/report.h"

#include <set>

#include "formats/facts.h"
#include "formats/kernel_launch.h"
#include "replayer/analysis/capture_contents.h"
#include "replayer/analysis/nan/blame.h"
#include "replayer/analysis/samples/batch_defect.h"
#include "replayer/report/advice_text.h"
#include "replayer/report/cause_advice.h"
#include "replayer/report/inconclusive_text.h"
#include "replayer/report/report_parts.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

void list_opaque_launches(const Capture& capture, CaptureGaps& gaps) {
  std::set<std::string> listed;
  for (size_t index = 0; index < capture.ops.size(); ++index) {
    const Op& op = capture.ops[index];
    // This entry only holds the ending of a graph, and all of the graph's ops are in the trace.
    if (op.graph_run != 0 && op.ending != Ending::kReturned) continue;
    const auto launch = launch_of(capture, op);
    if (!launch || !may_have_been_running(capture, index)) continue;
    gaps.eager_would_help |= launch->kind == LaunchKind::kInductorGraph;
    auto summary = summarize_op(capture, index);
    if (listed.insert(describe_op(summary)).second)
      gaps.opaque_launches.push_back(std::move(summary));
  }
}

std::string why_not_explained(const Capture& capture, const Report& report) {
  if (!report.non_finite_event || report.failure) return "";
  if (analysis::gathers_from_other_ranks(capture))
    return "the job gathers tensors from other ranks, as with sharded weights, so one rank cannot "
           "run the step again";
  return fact(capture, facts::kNotExplained);
}

CaptureGaps report_gaps(const Capture& capture, const Report& report) {
  const auto unreadable = capture.facts.find(facts::kDeviceUnreadable);
  const bool was_read = unreadable != capture.facts.end() ? unreadable->second.empty()
                                                          : !capture.model_findings.empty();
  // All that bears on a failure was read from the job, so the rest is no gap.
  const auto count = was_read && report.failure ? SavedBytes() : count_saved(capture);
  CaptureGaps gaps{.unsaved_bytes = count.unsaved,
                   .unsaved_tensors = count.unsaved_tensors,
                   .not_explained = why_not_explained(capture, report),
                   .unreadable = fact(capture, facts::kDeviceUnreadable),
                   .full_would_help = !capture.facts.contains(facts::kSavesAll) &&
                                      !report.non_finite_event && !report.failure &&
                                      !report.job.out_of_memory,
                   .dropped_ops = fact(capture, facts::kOpsDropped)};
  if (!report.failure || (report.failure->op && report.failure->op->is_opaque_launch &&
                          !is_triton_launch(capture, capture.ops[report.failure->op->index])))
    list_opaque_launches(capture, gaps);
  return gaps;
}

bool has_nothing_to_explain(const Diagnosis& diagnosis) {
  // An operand that could not be checked matters only if a device may have hidden its error.
  return diagnosis.job.is_non_op_error && diagnosis.replay.failure() == nullptr &&
         (diagnosis.replay.passed() || diagnosis.job.errors_are_prompt);
}

Report::NoCause why_no_cause_is_named(const Capture& capture, const Diagnosis& diagnosis) {
  using enum Report::NoCause;
  const JobEnd& job = diagnosis.job;
  if (diagnosis.replay.failure() != nullptr || job.out_of_memory || job.is_argument_error ||
      job.caught_op)
    return kNotApplicable;
  const auto* outcome = diagnosis.replay.inconclusive();
  if (outcome == nullptr)
    return capture.end.kind == ProcessEnd::Kind::kNonFinite ? kNanNotOnCpu : kOperandsAreValid;
  const bool ran_beside_job = capture.facts.contains(facts::kPeakHostBytes);
  return outcome->reason == Inconclusive::Reason::kOutOfMemory && ran_beside_job ? kNeedsMoreMemory
                                                                                 : kInconclusive;
}

Report::Command choose_next_command(const Capture& capture, const Diagnosis& diagnosis) {
  using Command = Report::Command;
  if (diagnosis.recomputation.divergence) return Command::kCompare;
  const Failed* failure = diagnosis.replay.failure();
  // A non-finite event has been replayed already, and a replay says no more about memory.
  if (failure == nullptr)
    return diagnosis.non_finite_event || diagnosis.job.out_of_memory ? Command::kNone
                                                                     : Command::kReplay;
  if (failure->fault) {
    const Op& op = capture.ops[*failure->op];
    if (!has_kernel_script(capture, *failure)) return Command::kNone;
    return is_opaque_launch(capture, op) ? Command::kMinimizeWithTrust : Command::kMinimize;
  }
  // No script can repeat a NaN in a Triton kernel, a collective or an error of the DataLoader.
  const bool can_be_minimized =
      failure->op ? operator_of(capture, capture.ops[*failure->op]).effect != Effect::kExternal
                  : diagnosis.findings == nullptr;
  return can_be_minimized ? Command::kMinimize : Command::kNone;
}

bool scan_may_help(const Diagnosis& diagnosis) {
  if (diagnosis.defect && diagnosis.defect->kind == BatchDefect::Kind::kStrayAccess) return false;
  const Scope scope = scope_of(diagnosis);
  if (scope != Scope::kUnknown) return scope == Scope::kOfSamples;
  // Labels need no model, even if the job has shifted them.
  return diagnosis.origin.kind == Origin::Kind::kBatch ||
         (diagnosis.origin.samples &&
          diagnosis.defect.value().sign == BatchDefect::Sign::kAllLabelsIgnored);
}

// A cause that was found while recording says more than a replay that has found nothing.
void follow_cause(Report& report, const CauseReport& cause) {
  if (auto advice = describe_advice_for_cause(cause.cause);
      !advice.empty() && (!report.failure || report.advice.empty() || report.job.out_of_memory)) {
    report.advice = std::move(advice);
    if (report.job.out_of_memory) report.job.out_of_memory->is_step_too_large = false;
  }
  if (report.failure || std::holds_alternative<ShapeChange>(cause.cause)) return;
  // Neither the tensors nor the kernels that the capture lacks bear on these causes.
  report.gaps = {.dropped_ops = report.gaps.dropped_ops};
  report.next_command =
      is_autograd_error(cause.cause) ? Report::Command::kMinimize : Report::Command::kNone;
}

}  // namespace

ReplayReport report_replay(const Capture& capture, const Diagnosis& diagnosis) {
  using enum ReplayReport::Result;
  const Replay& replay = diagnosis.replay;
  const auto* reason = replay.inconclusive();
  return {.result = replay.failure() != nullptr ? kFailed
                    : reason != nullptr         ? kInconclusive
                                                : kPassed,
          .mode = diagnosis.mode,
          .device_type = replay.device_type,
          .ops_replayed = replay.ops_replayed,
          .ops_on_placeholders = replay.ops_on_placeholders,
          .ops_skipped = replay.ops_skipped,
          .inconclusive_reason =
              reason != nullptr ? describe_inconclusive(capture, *reason, diagnosis.mode) : "",
          .lacks_gpu = replay.lacks_gpu(),
          .is_from_recording = replay.is_from_recording};
}

Report make_report(const Capture& capture, const Diagnosis& diagnosis) {
  Report report;
  report.replay = report_replay(capture, diagnosis);
  if (const Failed* failure = diagnosis.replay.failure())
    report.failure = report_failure(capture, diagnosis, *failure);
  report.non_finite_event = report_non_finite_event(capture, diagnosis);
  report.job = report_job_end(capture, diagnosis.job, report.non_finite_event);
  report.cause = report_cause(capture);
  report.data = report_data(capture, diagnosis);
  report.losses = report_losses(capture);
  report.gaps = report_gaps(capture, report);
  report.is_requested_step = capture.facts.contains(facts::kRequestedStep);
  report.has_nothing_to_explain = !report.cause && has_nothing_to_explain(diagnosis);
  if (!report.cause) report.no_cause = why_no_cause_is_named(capture, diagnosis);
  report.advice = describe_advice(capture, diagnosis);
  report.next_command = choose_next_command(capture, diagnosis);
  report.scan_may_help = scan_may_help(diagnosis);
  if (auto& memory = report.job.out_of_memory)
    memory->is_step_too_large = diagnosis.advice == Advice::kShrinkStep;
  if (report.cause) follow_cause(report, *report.cause);
  report.job_command = fact(capture, facts::kCommand);
  return report;
}

}  // namespace torchrepro
