#include "diagnosis/words.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "device/device.h"
#include "diagnosis/advice.h"
#include "formats/facts.h"
#include "formats/overloaded.h"
#include "formats/text.h"
#include "replayer/judgement.h"

namespace torchrepro {
namespace {

using ops::Role;
using replayer::to_string;

constexpr size_t kMostListed = 8;

template <typename Item, typename Describe>
std::string list_of(const std::vector<Item>& items, const Describe& describe) {
  std::vector<std::string> parts;
  for (size_t i = 0; i < std::min(items.size(), kMostListed); ++i)
    parts.push_back(describe(items[i]));
  if (items.size() > kMostListed)
    parts.push_back(fmt::format("and {} more", items.size() - kMostListed));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string short_name(const Capture& capture, const Op& op) {
  const auto& name = operator_of(capture, op).name;
  return name.starts_with("aten::") ? name.substr(6) : name;
}

std::string at_place(const Capture& capture, const Op& op) {
  const Frame* frame = source_of(capture, op);
  return frame != nullptr ? " at " + place_of(capture, *frame) : "";
}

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

std::string data_line(const Capture& capture, const Origin& origin) {
  const auto ops = list_of(origin.changed_by, [&](size_t index) {
    return short_name(capture, capture.ops[index]) + at_place(capture, capture.ops[index]);
  });
  const std::string then = ops.empty() ? " unchanged." : ", and was changed by " + ops + ".";
  switch (origin.kind) {
    case Origin::Kind::kUnknown: return "";
    case Origin::Kind::kInput:
      return "It came from a tensor that no recorded op or DataLoader made" +
             (ops.empty() ? "." : then);
    case Origin::Kind::kConstant: return "It was made by " + ops + ", not read from data.";
    case Origin::Kind::kComputed: return "It was computed by " + ops + ".";
    case Origin::Kind::kBatch: break;
  }
  if (!origin.samples) {
    return fmt::format(
        "It came from the DataLoader, at [{}] of its tensor{} Its dataset index is not known.",
        fmt::join(origin.position, ", "), then.starts_with(',') ? then : "," + then);
  }
  const auto samples =
      list_of(*origin.samples, [](int64_t index) { return fmt::format("dataset[{}]", index); });
  const bool one = origin.samples->size() == 1;
  const auto row = origin.row && one ? fmt::format(", row {} of the batch", *origin.row) : "";
  return fmt::format("{}{}. {} came from the DataLoader{}", samples, row, one ? "It" : "The first",
                     then);
}

void add(Explanation& explanation, const std::string& label, const std::string& text) {
  if (!text.empty()) explanation.lines.push_back({label, text});
}

void add_gaps(Explanation& explanation, const Capture& capture) {
  // The kernel's out-of-memory killer uses SIGKILL.
  if (const auto ending = fact(capture, facts::kReported);
      device::is_out_of_memory(ending) || ending == "SIGKILL") {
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
    add(explanation, "Next", advise(capture, failure));
    return explanation;
  }
  const Op& op = capture.ops[*failure.op];
  explanation.headline =
      fmt::format("step {} failed{}: {}", op.step, who(capture), headline_of(capture, failure));
  add(explanation, "Where", where(capture, op));
  add(explanation, "Op", describe_call(capture, op));
  add(explanation, "Reported", reported(capture, &op));
  if (const auto operand = operand_of(capture, failure); operand && failure.offence) {
    const bool recomputed = failure.certainty != Certainty::kExact;
    add(explanation, "What",
        describe_offence(*operand, *failure.offence) +
            (recomputed ? " This value is approximate: the job's own may have differed." : ""));
    add(explanation, "Data", data_line(capture, diagnosis.origin));
  }
  add(explanation, "Next", advise(capture, failure));
  add_gaps(explanation, capture);
  return explanation;
}

// Where the job's error came out, with no more blame than is certain.
void add_surfacing(Explanation& explanation, const Capture& capture) {
  const Op* op = last_op_of_job(capture);
  if (op == nullptr) {
    if (capture.ops.empty()) return;
    add(explanation, "Last op",
        short_name(capture, capture.ops.back()) + at_place(capture, capture.ops.back()) +
            ". The error did not come from a recorded op.");
  } else if (op->ending == Ending::kRaised && device::is_device_error(op->error)) {
    add(explanation, "Surfaced",
        fmt::format("in {}{}, but a device reports its faults late.", short_name(capture, *op),
                    at_place(capture, *op)));
  } else {
    add(explanation, op->ending == Ending::kRaised ? "Raised at" : "Running", where(capture, *op));
    add(explanation, "Op", describe_call(capture, *op));
  }
}

}  // namespace

std::string_view name_of(Phase phase) {
  return phase == Phase::kForward    ? "forward"
         : phase == Phase::kBackward ? "backward"
                                     : "optimizer";
}

std::string reported_line(const Capture& capture) {
  return printable(first_line(fact(capture, facts::kReported)).substr(0, 300));
}

std::string place_of(const Capture& capture, const Frame& frame) {
  const auto folder = fact(capture, facts::kDirectory) + "/";
  const bool inside = folder.size() > 1 && frame.file.starts_with(folder);
  return fmt::format("{}:{}", printable(frame.file.substr(inside ? folder.size() : 0)), frame.line);
}

std::string describe_value(const Value& value) {
  const auto tensor = [](DType dtype, const Shape& sizes) {
    return fmt::format("{}[{}]", info(dtype).name, fmt::join(sizes, ", "));
  };
  return std::visit(
      Overloaded{
          [](Value::None) -> std::string { return "None"; },
          [](bool held) -> std::string { return held ? "True" : "False"; },
          [](std::complex<double> held) {
            return fmt::format("{}{:+}j", held.real(), held.imag());
          },
          [](const std::string& held) { return "'" + printable(held.substr(0, 60)) + "'"; },
          [](const Device& held) {
            return held.index < 0 ? held.type : fmt::format("{}:{}", held.type, held.index);
          },
          [&](const View& held) { return tensor(held.dtype, held.sizes); },
          [&](const Sparse& held) {
            return "sparse " + tensor(held.parts.back().dtype, held.sizes);
          },
          [](const Opaque& held) { return "<" + printable(held.what) + ">"; },
          [](const Value::List& held) { return "[" + list_of(held, describe_value) + "]"; },
          [](auto number) { return fmt::format("{}", number); },
      },
      value.data);
}

std::string describe_call(const Capture& capture, const Op& op) {
  std::vector<std::string> parts;
  const auto& parameters = operator_of(capture, op).parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (op.arguments[i].as<Value::None>() != nullptr) continue;
    parts.push_back(parameters[i].name + "=" + describe_value(op.arguments[i]));
  }
  return fmt::format("{}({})", short_name(capture, op), fmt::join(parts, ", "));
}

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
  const auto position =
      offence.position.empty() ? "" : fmt::format("[{}]", fmt::join(offence.position, ", "));
  auto text = fmt::format("{}{} = {}; valid {} are {}.", name, position, to_string(offence.value),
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
  const Op* surfaced = last_op_of_job(capture);
  const bool on_device = (surfaced != nullptr && !device_of(capture, *surfaced).is_cpu()) ||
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
  const auto* open = std::get_if<Inconclusive>(&diagnosis.replay.outcome);
  add(explanation, "Checked",
      open == nullptr ? "No saved label, index or probability is out of range."
                      : "No cause was found, but " + printable(open->reason) + ".");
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
