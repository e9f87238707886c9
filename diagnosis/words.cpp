#include "diagnosis/words.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "device/device.h"
#include "diagnosis/advice.h"
#include "diagnosis/birth.h"
#include "diagnosis/provenance.h"
#include "formats/facts.h"
#include "ops/names.h"
#include "replayer/judgement.h"

namespace torchrepro {
namespace {

using ops::Role;
using replayer::to_string;

std::string where(const Capture& capture, const Op& op) {
  const Frame* frame = source_of(capture, op);
  if (frame == nullptr) return "";
  return fmt::format("{}{}  {}", op.forward_frame != 0 ? "in the backward pass of " : "",
                     place_of(capture, *frame), printable(frame->text));
}

std::string who(const Capture& capture) {
  const auto rank = fact(capture, facts::kRank);
  return rank.empty() ? "" : fmt::format(" on rank {}", printable(rank));
}

std::string reported(const Capture& capture, const Op* culprit) {
  const Op* surfaced = last_op_of_job(capture);
  if (culprit != nullptr && surfaced == culprit && surfaced->ending == Ending::kRaised) return "";
  auto text = fmt::format("as \"{}\"", reported_line(capture));
  if (culprit == nullptr || surfaced == culprit) return text;
  const auto place = surfaced != nullptr ? at_place(capture, *surfaced) : "";
  return fmt::format("later,{}{} {}", place, place.empty() ? "" : ",", text);
}

void add(Explanation& explanation, const std::string& label, const std::string& text) {
  if (!text.empty()) explanation.lines.push_back({label, text});
}

// The user's own frames that called the op's line.
void add_stack(Explanation& explanation, const Capture& capture, const Op& op) {
  add(explanation, "Module", printable(module_of(capture, op)));
  auto stack = stack_of(capture, op);
  std::erase_if(stack, [](const Frame* frame) { return frame->installed; });
  for (size_t i = 1; i < std::min(stack.size(), kMostListed); ++i) {
    add(explanation, i == 1 ? "Called by" : "",
        place_of(capture, *stack[i]) + "  " + printable(stack[i]->text));
  }
}

bool is_compiled(const Capture& capture, const Op& op) {
  return operator_of(capture, op).name == ops::kCompiled;
}

void add_blind_spots(Explanation& explanation, const Capture& capture) {
  std::vector<std::string> regions;
  for (const auto& op : capture.ops) {
    const Value* name = is_compiled(capture, op) ? find_argument(capture, op, "name") : nullptr;
    if (name == nullptr || name->as<std::string>() == nullptr) continue;
    auto region = printable(*name->as<std::string>()) + at_place(capture, op);
    if (std::ranges::find(regions, region) == regions.end()) regions.push_back(std::move(region));
  }
  if (regions.empty()) return;
  add(explanation, "Unseen",
      fmt::format("What ran inside {}. `torchrepro record --eager` turns torch.compile off, so "
                  "that its ops are recorded.",
                  list_of(regions, std::identity())));
}

void add_gaps(Explanation& explanation, const Capture& capture) {
  // The kernel's out-of-memory killer uses SIGKILL.
  if (const auto ending = fact(capture, facts::kReported);
      is_error_of_kind(ending, ErrorKind::kOutOfMemory) || ending == "SIGKILL") {
    add(explanation, "Memory", printable(fact(capture, facts::kMemory)));
  }
  if (const auto count = count_saved(capture); count.unsaved > 0) {
    add(explanation, "Unsaved",
        fmt::format("{} in {}, such as weights. `record --full` saves everything.",
                    format_size(count.unsaved), count_of(count.unsaved_tensors, "tensor")));
  }
  if (const auto dropped = fact(capture, facts::kOpsDropped); !dropped.empty()) {
    add(explanation, "Dropped",
        printable(dropped) + " ops of this run did not fit. Raise --memory to keep them.");
  }
}

Explanation explain_failure(const Capture& capture, const Diagnosis& diagnosis,
                            const Failed& failure) {
  Explanation explanation;
  if (!failure.op) {
    explanation.headline = "the replay failed: " + printable(failure.message);
    add(explanation, "Where",
        "not known: the device reports a fault some time after the op that caused it");
    add(explanation, "Next", advise(capture, failure, {}));
    return explanation;
  }
  const Op& op = capture.ops[*failure.op];
  explanation.headline =
      fmt::format("step {} failed{}: {}", op.step, who(capture), headline_of(capture, failure));
  add(explanation, "Where", where(capture, op));
  add_stack(explanation, capture, op);
  add(explanation, "Op", describe_call(capture, op));
  add(explanation, "Reported", reported(capture, &op));
  const std::string caveat = failure.certainty != Certainty::kExact
                                 ? " This value is approximate: the job's own may have differed."
                                 : "";
  if (const auto operand = operand_of(capture, failure); operand && failure.offence) {
    add(explanation, "What", describe_offence(*operand, *failure.offence) + caveat);
  } else if (failure.non_finite) {
    add(explanation, "What", describe_non_finite(capture, failure) + caveat);
    add(explanation, "Spread", describe_spread(capture, *failure.non_finite));
  }
  add(explanation, "Data", describe_origin(capture, failure, diagnosis.origin));
  if (const auto& birth = diagnosis.birth) {
    add(explanation, "Born",
        printable(birth->message) + at_place(capture, capture.ops[*birth->op]) + ".");
  }
  if (is_compiled(capture, op)) add_blind_spots(explanation, capture);
  add(explanation, "Next", advise(capture, diagnosis.birth.value_or(failure), diagnosis.origin));
  add_gaps(explanation, capture);
  return explanation;
}

// Where the job's error came out, with no more blame than is certain.
void add_surfacing(Explanation& explanation, const Capture& capture) {
  const Op* op = last_op_of_job(capture);
  if (op == nullptr) {
    if (capture.ops.empty() || find_alarm(capture)) return;
    add(explanation, "Last op",
        short_name(capture, capture.ops.back()) + at_place(capture, capture.ops.back()) +
            ". The error did not come from a recorded op.");
  } else if (op->ending == Ending::kRaised &&
             is_error_of_kind(op->error, ErrorKind::kDeviceFault)) {
    add(explanation, "Surfaced",
        fmt::format("in {}{}, but a device reports its faults late.", short_name(capture, *op),
                    at_place(capture, *op)));
  } else {
    add(explanation, op->ending == Ending::kRaised ? "Raised at" : "Running", where(capture, *op));
    add(explanation, "Op", describe_call(capture, *op));
  }
}

}  // namespace

std::string headline_of(const Capture& capture, const Failed& failure) {
  const auto operand = operand_of(capture, failure);
  if (!operand || !failure.offence) return printable(failure.message);
  const auto value = to_string(failure.offence->value);
  const int64_t limit = operand->limit.value_or(0);
  switch (operand->check->role) {
    case Role::kLabel:
      if (!operand->limit) return fmt::format("label {} is negative", value);
      return fmt::format("label {} is out of range for {} {}", value, limit,
                         limit == 1 ? "class" : "classes");
    case Role::kToken:
      return fmt::format("id {} is out of range for an embedding of {}", value,
                         count_of(limit, "row"));
    case Role::kIndex: return fmt::format("index {} is out of range for size {}", value, limit);
    case Role::kCount: return fmt::format("count {} is not valid", value);
    default: return printable(failure.message);
  }
}

std::string describe_offence(const ops::CheckedOperand& operand, const Offence& offence) {
  const auto name = operand.check->operand == "self" ? "input" : operand.check->operand;
  auto text = fmt::format("{}{} = {}; valid {} are {}.", name, describe_position(offence.position),
                          to_string(offence.value),
                          operand.check->role == Role::kLabel ? "labels" : "values",
                          replayer::valid_values(operand));
  if (const int64_t all = element_count(operand.view.sizes); offence.count && all > 1) {
    text +=
        fmt::format(" {} of {} {} bad.", *offence.count, all, offence.count == 1 ? "is" : "are");
  }
  return text;
}

Explanation explain_replay(const Capture& capture, const Diagnosis& diagnosis) {
  const Replay& replay = diagnosis.replay;
  if (const Failed* failure = replay.failure())
    return explain_failure(capture, diagnosis, *failure);
  Explanation explanation;
  if (const auto* open = std::get_if<Inconclusive>(&replay.outcome)) {
    explanation.headline = "cannot tell: " + printable(open->reason);
    if (open->mode_unavailable) return explanation;
  } else {
    const auto stand_ins =
        fmt::format(" ({} on stand-ins for unsaved values)", replay.ops_on_stand_ins);
    explanation.headline = fmt::format(
        "did not reproduce: {} ran on {}{}, and none failed", count_of(replay.ops_replayed, "op"),
        printable(replay.device_type), replay.ops_on_stand_ins > 0 ? stand_ins : "");
  }
  add(explanation, "Reported", reported(capture, nullptr));
  add_surfacing(explanation, capture);
  add_blind_spots(explanation, capture);
  const Op* surfaced = last_op_of_job(capture);
  const bool on_device = (find_alarm(capture) && !uses_only_cpu(capture)) ||
                         (surfaced != nullptr && !device_of(capture, *surfaced).is_cpu()) ||
                         !fact(capture, facts::kDeviceError).empty();
  if (on_device && diagnosis.mode == Mode::kCpu) {
    add(explanation, "Next", "The job failed on a device. Replay there with --mode blocking.");
  }
  add_gaps(explanation, capture);
  return explanation;
}

Explanation explain_job(const Capture& capture, const Diagnosis& diagnosis) {
  if (diagnosis.replay.failure() != nullptr) return explain_replay(capture, diagnosis);
  Explanation explanation;
  explanation.headline =
      fmt::format("step {} ended{} with \"{}\"", capture.ops.empty() ? 0 : capture.ops.back().step,
                  who(capture), reported_line(capture));
  add_surfacing(explanation, capture);
  add_blind_spots(explanation, capture);
  const auto* open = std::get_if<Inconclusive>(&diagnosis.replay.outcome);
  add(explanation, "Checked",
      open != nullptr ? "No cause was found, but " + printable(open->reason) + "."
      : find_alarm(capture)
          ? "The NaN or inf does not appear on the CPU. Replay with --mode blocking."
          : "No saved label, index or probability is out of range.");
  add_gaps(explanation, capture);
  return explanation;
}

std::string format_lines(const std::vector<Explanation::Line>& lines) {
  std::string text;
  for (const auto& [label, content] : lines) {
    text += fmt::format("  {:<9} {}", label, content);
    text.erase(text.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

}  // namespace torchrepro
