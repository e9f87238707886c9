#include "replayer/report/report_text.h"

#include <ranges>

#include "base/text.h"
#include "replayer/report/cause_text.h"
#include "replayer/report/fault_text.h"
#include "replayer/report/job_end_text.h"
#include "replayer/report/non_finite_text.h"
#include "replayer/report/origin_text.h"
#include "replayer/report/sample_text.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

constexpr size_t kMostCallers = 7;

std::string on_rank(const Report& report) {
  return report.job.rank.empty() ? "" : " on rank " + printable(report.job.rank);
}

std::string quoted_error(const Report& report) {
  return fmt::format("\"{}\"", printable(report.job.error_summary));
}

// Returns the non-finite event if the job's own error, if any, is about something else.
const NonFiniteEventReport* survived_event(const Report& report) {
  const auto& event = report.non_finite_event;
  return event && !event->stopped_by_guard ? &*event : nullptr;
}

std::string describe_how_reported(const FailureReport& failure, const std::string& error) {
  using enum FailureReport::InJob;
  switch (failure.in_job) {
    case kRaisedByOp: break;
    case kDuringOp: return "as " + error;
    case kLater:
      return fmt::format("later,{}{} as {}", at_place(failure.reported_at),
                         failure.reported_at ? "," : "", error);
    case kNotChecked:
      return fmt::format(
          "nothing: the kernel does not check this value. The job ended later, with {}, which may "
          "have another cause.",
          error);
    case kIndexWrapped:
      return fmt::format(
          "nothing: compiled code counts a negative index from the end, where eager code fails. "
          "The job ended with {}, which may have another cause.",
          error);
  }
  return "";
}

void add_how_reported(TextBlock& block, const Report& report) {
  if (const auto* event = survived_event(report))
    return block.add("Noticed", describe_non_finite_event(*event));
  const auto error = quoted_error(report);
  block.add("Reported",
            report.failure ? describe_how_reported(*report.failure, error) : "as " + error);
}

std::string describe_graph(const FailureReport& failure) {
  if (failure.graph == FailureReport::Graph::kNone) return "";
  if (failure.graph == FailureReport::Graph::kInductor) return "code that torch.compile made";
  return failure.graph_launched_at
             ? describe_source(*failure.graph_launched_at, "a CUDA graph, launched at ")
             : "a CUDA graph";
}

void add_failing_op(TextBlock& block, const FailureReport& failure, const OpSummary& op) {
  block.add("Where", describe_where(op));
  if (failure.fault && failure.fault->access)
    block.add("Kernel", describe_source(failure.fault->access->source));
  block.add("Module", printable(op.module));
  block.add_each("Called by", std::views::take(failure.callers, kMostCallers),
                 [](const SourceLocation& caller) { return describe_source(caller); });
  block.add("Inside", describe_graph(failure));
  block.add("Op", op.call);
  add_rejected_tensors(block, failure.rejected_tensors);
}

void add_bad_value(TextBlock& block, const FailureReport& failure) {
  if (failure.fault) return add_fault_rows(block, failure);
  if (!failure.bad_value) return;
  const auto& first_nan = failure.first_nan;
  const bool is_first_nan = first_nan && first_nan->is_the_failure;
  auto text = describe_bad_value(*failure.bad_value);
  if (is_first_nan && first_nan->source == NonFinite::Source::kReceived)
    text += " What this rank sent was finite.";
  if (failure.certainty != Certainty::kExact)
    text += " This value is approximate: the job's value may have differed.";
  block.add("What", text);
  if (is_first_nan && !first_nan->spread_by.empty())
    block.add("Spread", "through " + describe_ops(first_nan->spread_by));
}

// Adds the earlier op that is responsible for the bad value, if one is.
void add_earlier_cause(TextBlock& block, const FailureReport& failure) {
  if (const auto& first_nan = failure.first_nan; first_nan && !first_nan->is_the_failure)
    block.add("First NaN", printable(first_nan->message) + at_place(first_nan->op.source) + ".");
  if (failure.divergence) block.add("Diverged", describe_divergence(*failure.divergence));
  if (failure.is_decided_by_rounding) {
    block.add(
        "Rounding",
        "The CPU computes a valid value here, but it is so near the bound that rounding decides.");
  }
}

void add_opaque_launches(TextBlock& block, const CaptureGaps& gaps) {
  if (gaps.opaque_launches.empty()) return;
  auto text = fmt::format("The capture does not show what ran inside {}.",
                          list_of(gaps.opaque_launches, describe_op));
  if (gaps.eager_would_help)
    text += " `torchrepro record --eager` turns torch.compile off, so that its ops are recorded.";
  block.add("Opaque", text);
}

void add_closing_rows(TextBlock& block, const Report& report) {
  if (report.non_finite_event) add_non_finite_event(block, *report.non_finite_event);
  add_aftermath(block, report.job);
  block.add("Next", report.advice);
  const CaptureGaps& gaps = report.gaps;
  if (!gaps.not_explained.empty())
    block.add("Search", fmt::format("The op was not found: {}.", printable(gaps.not_explained)));
  if (gaps.unsaved_bytes > 0) {
    block.add("Unsaved",
              fmt::format("{} in {}, such as weights.{}", format_size(gaps.unsaved_bytes),
                          count_of(gaps.unsaved_tensors, "tensor"),
                          gaps.full_would_help ? " `record --full` saves everything." : ""));
    if (!gaps.unreadable.empty())
      block.add("",
                fmt::format("The GPU's memory could not be read: {}.", printable(gaps.unreadable)));
  }
  if (!gaps.dropped_ops.empty()) {
    block.add("Dropped", printable(gaps.dropped_ops) +
                             " ops of this run did not fit. Raise --memory to keep them.");
  }
}

TextBlock explain_failure(const Report& report, const FailureReport& failure) {
  TextBlock block;
  const auto summary = printable(failure.summary);
  if (failure.is_in_loader) {
    block.headline = fmt::format("a DataLoader failed{}: {}", on_rank(report), summary);
    add_samples(block, report.data);
    return block;
  }
  if (failure.op) {
    if (report.job.out_of_memory) block.headline = describe_cause_briefly(report, on_rank(report));
    if (block.headline.empty())
      block.headline =
          fmt::format("step {} failed{}: {}", failure.op->step, on_rank(report), summary);
    add_failing_op(block, failure, *failure.op);
    add_how_reported(block, report);
    add_bad_value(block, failure);
    if (report.cause && !failure.bad_value) add_cause_rows(block, *report.cause);
    block.add("Data", describe_origin(failure.origin));
    add_samples(block, report.data);
    add_earlier_cause(block, failure);
    add_opaque_launches(block, report.gaps);
  } else {
    block.headline = "the replay failed: " + summary;
    block.add("Where",
              "not known: the device reports an error some time after the op that caused it");
  }
  add_circumstances(block, report.job);
  add_closing_rows(block, report);
  return block;
}

std::string describe_replay_without_failure(const ReplayReport& replay) {
  if (replay.result == ReplayReport::Result::kInconclusive)
    return "cannot tell: " + printable(replay.inconclusive_reason);
  const auto placeholders = fmt::format(
      " ({} on placeholder values, since their inputs were not saved)", replay.ops_on_placeholders);
  return fmt::format("did not reproduce: {} ran on {}{}, and none failed",
                     count_of(replay.ops_replayed, "op"), printable(replay.device_type),
                     replay.ops_on_placeholders > 0 ? placeholders : "");
}

std::string describe_no_cause(const Report& report) {
  using enum Report::NoCause;
  switch (report.no_cause) {
    case kNotApplicable: break;
    case kOperandsAreValid: return "No saved label, index or probability is out of range.";
    case kNanNotOnCpu: return "The NaN or inf does not appear on the CPU.";
    case kNeedsMoreMemory:
      return "The search for the cause needs more memory than the job itself takes, so it was not "
             "finished beside the job. `torchrepro replay` has no such limit.";
    case kInconclusive:
      return "No cause was found, but " + printable(report.replay.inconclusive_reason) + ".";
  }
  return "";
}

void add_job_end(TextBlock& block, const Report& report) {
  if (report.job.device_stop) add_device_stop(block, *report.job.device_stop);
  // The last op says nothing about a cause that no op raised.
  if (!report.cause || report.job.fatal_op ||
      std::holds_alternative<OutOfMemory>(report.cause->cause))
    add_ops_at_end(block, report.job);
  if (report.cause) add_cause_rows(block, *report.cause);
  add_samples(block, report.data);
  // The rows of a leak already list the largest tensors.
  const auto* memory = report.cause ? std::get_if<OutOfMemory>(&report.cause->cause) : nullptr;
  add_circumstances(block, report.job, /*lists_largest=*/memory == nullptr || !memory->leak);
  add_opaque_launches(block, report.gaps);
}

}  // namespace

TextBlock explain_replay(const Report& report) {
  if (report.failure) {
    TextBlock block = explain_failure(report, *report.failure);
    if (report.replay.is_from_recording)
      block.add("Replayed", "No. This was found while the job was recorded.");
    return block;
  }
  TextBlock block{describe_replay_without_failure(report.replay)};
  if (report.replay.lacks_gpu) return block;
  if (report.is_requested_step) {
    block.add("Saved", "on request, and not for a failure. `verify` checks its values.");
    return block;
  }
  add_how_reported(block, report);
  block.add("Recorded", describe_cause_briefly(report, on_rank(report)));
  add_job_end(block, report);
  add_closing_rows(block, report);
  return block;
}

TextBlock explain_job(const Report& report) {
  if (report.failure) return explain_failure(report, *report.failure);
  const auto* event = survived_event(report);
  TextBlock block{event != nullptr
                      ? describe_non_finite_event(*event) + on_rank(report)
                      : fmt::format("{} ended{} with {}", describe_failing_steps(report.job),
                                    on_rank(report), quoted_error(report))};
  if (report.has_nothing_to_explain) return block;
  if (auto brief = describe_cause_briefly(report, on_rank(report)); !brief.empty())
    block.headline = std::move(brief);
  add_job_end(block, report);
  block.add("Checked", describe_no_cause(report));
  add_closing_rows(block, report);
  return block;
}

void add_scan_command(TextBlock& block, const Report& report, const std::string& capture_path) {
  if (!report.scan_may_help) return;
  block.add("Find all",
            fmt::format("torchrepro scan {} -- {}", shell_quote(capture_path),
                        report.job_command.empty() ? "COMMAND  (the one that started this job)"
                                                   : printable(report.job_command)));
}

}  // namespace torchrepro
