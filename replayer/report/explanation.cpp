#include "replayer/report/explanation.h"

#include <algorithm>

#include "base/text.h"
#include "formats/facts.h"
#include "formats/kernel_launch.h"
#include "replayer/report/advice_text.h"
#include "replayer/report/job_end_text.h"
#include "replayer/report/non_finite_text.h"
#include "replayer/report/origin_text.h"
#include "replayer/report/sample_text.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

std::string on_rank(const Capture& capture) {
  const auto rank = fact(capture, facts::kRank);
  return rank.empty() ? "" : fmt::format(" on rank {}", printable(rank));
}

// `--nan` did not stop the job, which went on or ended by itself.
bool has_survived_non_finite(const Capture& capture, const Diagnosis& diagnosis) {
  return diagnosis.alarm && (!capture.facts.contains(facts::kWatchesNan) ||
                             capture.end.error != ErrorKind::kNonFinite);
}

// What the job itself ended with, unless that is the failure's own error.
std::string describe_reported(const Capture& capture, const JobEnd& job, const Failed& failure) {
  const auto error = fmt::format("\"{}\"", reported_line(capture));
  const Op& op = capture.ops[*failure.op];
  if (failure.unnoticed && is_in_inductor_graph(capture, op) &&
      as_real(failure.bad_element->value) < 0) {
    return fmt::format(
        "nothing: compiled code counts a negative index from the end, where eager code fails. The "
        "job ended with {}, which may have another cause.",
        error);
  }
  if (failure.unnoticed)
    return fmt::format(
        "nothing: the kernel does not check this value. The job ended later, with {}, which may "
        "have another cause.",
        error);
  if (job.fatal_op == failure.op)
    return capture.ops[*failure.op].ending == Ending::kRaised ? "" : "as " + error;
  if (job.fatal_op && op.graph_run != 0 && capture.ops[*job.fatal_op].graph_run == op.graph_run)
    return "as " + error;
  const auto place = job.fatal_op ? at_calling_place(capture, *job.fatal_op) : "";
  return fmt::format("later,{}{} as {}", place, place.empty() ? "" : ",", error);
}

// The user's own frames that called the op's line.
void add_stack(Explanation& explanation, const Capture& capture, const Op& op) {
  explanation.add("Module", printable(module_of(capture, op)));
  auto stack = stack_of(capture, op);
  std::erase_if(stack, [](const Frame* frame) { return frame->installed; });
  for (size_t i = 1; i < std::min(stack.size(), kMostListed); ++i)
    explanation.add(i == 1 ? "Called by" : "", describe_source(capture, *stack[i]));
}

void add_opaque_launches(Explanation& explanation, const Capture& capture) {
  std::vector<std::string> launches;
  bool has_inductor_graph = false;
  for (const auto& op : capture.ops) {
    // Such an entry only says how a graph ended whose ops are all there.
    if (op.graph_run != 0 && op.ending != Ending::kReturned) continue;
    const auto launch = launch_of(capture, op);
    if (!launch) continue;
    has_inductor_graph |= launch->kind == LaunchKind::kInductorGraph;
    auto text = short_name(capture, op) + at_place(capture, op);
    if (std::ranges::find(launches, text) == launches.end()) launches.push_back(std::move(text));
  }
  if (launches.empty()) return;
  explanation.add(
      "Unseen", fmt::format("What ran inside {}.{}", list_of(launches, std::identity()),
                            has_inductor_graph ? " `torchrepro record --eager` turns torch.compile "
                                                 "off, so that its ops are recorded."
                                               : ""));
}

std::string describe_graph_run(const Capture& capture, const Op& op) {
  const GraphRun* run = graph_run_of(capture, op);
  if (run == nullptr) return "";
  if (is_in_inductor_graph(capture, op)) return "code that torch.compile made";
  const Frame* launch = source_of(capture, run->frame);
  return launch != nullptr ? describe_source(capture, *launch, "a CUDA graph, launched at ")
                           : "a CUDA graph";
}

std::string describe_going_on(const Capture& capture, const Diagnosis& diagnosis) {
  const auto later = fact(capture, facts::kWentOn);
  if (has_survived_non_finite(capture, diagnosis)) {
    return !later.empty() ? "The job went on, and was not changed."
                          : fmt::format("The job ended right after this, with \"{}\".",
                                        reported_line(capture));
  }
  if (later.empty()) return "";
  if (capture.end.kind == ProcessEnd::Kind::kDeviceFault) {
    return "The job went on after this error, but its device is dead: everything that the "
           "process runs on it will fail, until the process is restarted.";
  }
  if (capture.end.kind == ProcessEnd::Kind::kStopped) {
    return fmt::format(
        "This error did not end the job, which caught it or hung in its cleanup. The job was "
        "stopped later: \"{}\".",
        printable(later));
  }
  return fmt::format(
      "The job caught this error and went on. It ended later with \"{}\", which may have another "
      "cause.",
      printable(later));
}

// The lines that every explanation ends with.
void add_next_and_gaps(Explanation& explanation, const Capture& capture,
                       const Diagnosis& diagnosis) {
  if (diagnosis.alarm) add_non_finite_event(explanation, capture, diagnosis);
  explanation.add(capture.facts.contains(facts::kWentOn) ? "Survived" : "Ended",
                  describe_going_on(capture, diagnosis));
  explanation.add("Next", describe_advice(capture, diagnosis));
  if (const auto count = count_saved(capture); count.unsaved > 0) {
    const bool would_help = !capture.facts.contains(facts::kSavesAll) && !diagnosis.alarm &&
                            diagnosis.replay.failure() == nullptr && !diagnosis.job.out_of_memory;
    explanation.add("Unsaved",
                    fmt::format("{} in {}, such as weights.{}", format_size(count.unsaved),
                                count_of(count.unsaved_tensors, "tensor"),
                                would_help ? " `record --full` saves everything." : ""));
  }
  if (const auto dropped = fact(capture, facts::kOpsDropped); !dropped.empty()) {
    explanation.add("Dropped", printable(dropped) +
                                   " ops of this run did not fit. Raise --memory to keep them.");
  }
}

void add_bad_value(Explanation& explanation, const Capture& capture, const Diagnosis& diagnosis,
                   const Failed& failure) {
  const std::string caveat = failure.certainty != Certainty::kExact
                                 ? " This value is approximate: the job's own may have differed."
                                 : "";
  if (const auto operand = operand_of(capture, failure)) {
    explanation.add("What", describe_bad_element(*operand, *failure.bad_element) + caveat);
  } else if (failure.non_finite) {
    explanation.add("What", describe_non_finite(capture, failure) + caveat);
    explanation.add("Spread", describe_spread(capture, *failure.non_finite));
  }
  explanation.add("Data", describe_origin(capture, failure, diagnosis));
  add_samples(explanation, capture, diagnosis);
  if (const auto& birth = diagnosis.birth)
    explanation.add("Born",
                    printable(birth->message) + at_place(capture, capture.ops[*birth->op]) + ".");
  const auto& [result, divergence] = diagnosis.recomputation;
  if (divergence) explanation.add("Diverged", describe_divergence(capture, *divergence));
  if (result == Recomputation::Result::kWithinRounding)
    explanation.add(
        "Rounding",
        "The CPU computes a valid value here, but it is so near the bound that rounding decides.");
}

Explanation explain_failure(const Capture& capture, const Diagnosis& diagnosis,
                            const Failed& failure) {
  Explanation explanation;
  if (failure.op) {
    const Op& op = capture.ops[*failure.op];
    explanation.headline = fmt::format("step {} failed{}: {}", op.step, on_rank(capture),
                                       headline_of(capture, failure));
    explanation.add("Where", describe_where(capture, op));
    add_stack(explanation, capture, op);
    explanation.add("Inside", describe_graph_run(capture, op));
    explanation.add("Op", describe_call(capture, op));
    if (!failure.bad_element && diagnosis.job.fatal_op == failure.op)
      add_makers(explanation, capture, diagnosis.job);
    if (has_survived_non_finite(capture, diagnosis)) {
      explanation.add("Noticed", describe_non_finite_event(capture, *diagnosis.alarm));
    } else {
      explanation.add("Reported", describe_reported(capture, diagnosis.job, failure));
    }
    add_bad_value(explanation, capture, diagnosis, failure);
    if (is_opaque_launch(capture, op)) add_opaque_launches(explanation, capture);
  } else if (diagnosis.findings != nullptr) {
    explanation.headline =
        fmt::format("a DataLoader failed{}: {}", on_rank(capture), printable(failure.message));
    add_samples(explanation, capture, diagnosis);
    return explanation;
  } else {
    explanation.headline = "the replay failed: " + printable(failure.message);
    explanation.add("Where",
                    "not known: the device reports a fault some time after the op that caused it");
  }
  add_circumstances(explanation, capture, diagnosis.job);
  add_next_and_gaps(explanation, capture, diagnosis);
  return explanation;
}

// A device reports its fault late, so the last step that the job began need not be the failing one.
std::string name_failing_step(const Capture& capture) {
  const int64_t last_begun = capture.ops.empty() ? 0 : capture.ops.back().step;
  if (capture.end.kind != ProcessEnd::Kind::kDeviceFault) return fmt::format("step {}", last_begun);
  const auto first = parse_integer(fact(capture, facts::kFirstFaultStep));
  const int64_t last = parse_integer(fact(capture, facts::kLastFaultStep)).value_or(last_begun);
  if (first.value_or(0) == last) return fmt::format("step {}", last);
  return first ? fmt::format("one of steps {} to {}", *first, last)
               : fmt::format("step {} or an earlier one", last);
}

std::string describe_what_was_checked(const Capture& capture, const Diagnosis& diagnosis) {
  const auto* doubt = diagnosis.replay.doubt();
  if (doubt == nullptr) {
    return capture.end.kind == ProcessEnd::Kind::kNonFinite
               ? "The NaN or inf does not appear on the CPU."
               : "No saved label, index or probability is out of range.";
  }
  if (doubt->reason == Inconclusive::Reason::kOutOfMemory &&
      capture.facts.contains(facts::kPeakHostBytes)) {
    return "The search for the cause needs more memory than the job itself takes, so it was not "
           "finished beside the job. `torchrepro replay` has no such limit.";
  }
  return "No cause was found, but " +
         printable(describe_inconclusive(capture, *doubt, diagnosis.mode)) + ".";
}

void add_job_end(Explanation& explanation, const Capture& capture, const Diagnosis& diagnosis) {
  add_fatal_op(explanation, capture, diagnosis.job);
  add_samples(explanation, capture, diagnosis);
  add_circumstances(explanation, capture, diagnosis.job);
  add_opaque_launches(explanation, capture);
}

}  // namespace

Explanation explain_replay(const Capture& capture, const Diagnosis& diagnosis) {
  const Replay& replay = diagnosis.replay;
  if (const Failed* failure = replay.failure())
    return explain_failure(capture, diagnosis, *failure);
  Explanation explanation;
  if (const auto* doubt = replay.doubt()) {
    explanation.headline =
        "cannot tell: " + printable(describe_inconclusive(capture, *doubt, diagnosis.mode));
    if (replay.lacks_gpu()) return explanation;
  } else {
    const auto stand_ins =
        fmt::format(" ({} on stand-ins for unsaved values)", replay.ops_on_stand_ins);
    explanation.headline = fmt::format(
        "did not reproduce: {} ran on {}{}, and none failed", count_of(replay.ops_replayed, "op"),
        printable(replay.device_type), replay.ops_on_stand_ins > 0 ? stand_ins : "");
  }
  if (capture.facts.contains(facts::kRequestedStep)) {
    explanation.add("Saved", "on request, and not for a failure. `verify` checks its values.");
    return explanation;
  }
  if (has_survived_non_finite(capture, diagnosis)) {
    explanation.add("Noticed", describe_non_finite_event(capture, *diagnosis.alarm));
  } else {
    explanation.add("Reported", fmt::format("as \"{}\"", reported_line(capture)));
  }
  add_job_end(explanation, capture, diagnosis);
  add_next_and_gaps(explanation, capture, diagnosis);
  return explanation;
}

bool has_nothing_to_explain(const Diagnosis& diagnosis) {
  // A check that could not be made matters only if a device may hide its error.
  return diagnosis.job.plain && diagnosis.replay.failure() == nullptr &&
         (diagnosis.replay.passed() || diagnosis.job.errors_are_prompt);
}

Explanation explain_job(const Capture& capture, const Diagnosis& diagnosis) {
  if (diagnosis.replay.failure() != nullptr) return explain_replay(capture, diagnosis);
  const JobEnd& job = diagnosis.job;
  Explanation explanation;
  explanation.headline = fmt::format("{} ended{} with \"{}\"", name_failing_step(capture),
                                     on_rank(capture), reported_line(capture));
  if (has_survived_non_finite(capture, diagnosis))
    explanation.headline = describe_non_finite_event(capture, *diagnosis.alarm) + on_rank(capture);
  if (has_nothing_to_explain(diagnosis)) return explanation;
  add_job_end(explanation, capture, diagnosis);
  if (!job.out_of_memory && !job.refused && !job.caught_op) {
    explanation.add("Checked", describe_what_was_checked(capture, diagnosis));
  }
  add_next_and_gaps(explanation, capture, diagnosis);
  return explanation;
}

}  // namespace torchrepro
