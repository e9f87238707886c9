#include "replayer/report/job_end_text.h"

#include <algorithm>
#include <csignal>

#include "base/text.h"
#include "formats/facts.h"
#include "formats/kernel_launch.h"
#include "pytorch/ops/display_name.h"
#include "pytorch/ops/names.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

constexpr size_t kMostHolders = 5;
constexpr size_t kMostMade = 4;

std::string describe_placed(const Capture& capture, const PlacedTensor& tensor) {
  auto text = fmt::format("'{}' is on {}", parameter_display_name(tensor.parameter),
                          describe_value({tensor.device}));
  if (tensor.weight) return text + ", and is a weight";
  return tensor.made_by ? text + ", from " + describe_ops(capture, {*tensor.made_by}) : text;
}

std::string describe_made(const Capture& capture, const MadeTensor& tensor) {
  const Storage& storage = capture.storages[tensor.view.storage];
  const Frame& source = *source_of(capture, storage.made_at);
  return fmt::format("{}: {}, by {} at {}  {}", list_of(tensor.parameters, parameter_display_name),
                     describe_value({tensor.view}), printable(ops::display_name(storage.made_by)),
                     place_of(capture, source), printable(first_line(source.text)));
}

std::string describe_holder(const Capture& capture, const MemoryHolder& holder) {
  auto text = fmt::format("{} in {} ", format_size(holder.bytes), count_of(holder.count, "tensor"));
  if (!holder.operator_id) return text + "that no recorded op made";
  text += "from " + short_name(capture.operators[*holder.operator_id]);
  if (holder.source == nullptr) return text;
  return fmt::format("{} at {}  {}", text, place_of(capture, *holder.source),
                     printable(first_line(holder.source->text)));
}

}  // namespace

std::string describe_where(const Capture& capture, const Op& op) {
  const Frame* frame = source_of(capture, op);
  if (frame == nullptr) return "";
  return describe_source(capture, *frame, op.forward_frame != 0 ? "in the backward pass of " : "");
}

void add_fatal_op(Explanation& explanation, const Capture& capture, const JobEnd& job) {
  if (job.fatal_op) {
    const Op& op = capture.ops[*job.fatal_op];
    if (job.error_is_late) {
      return explanation.add(
          "Surfaced",
          fmt::format("in {}{}, but a device reports its faults late.", short_name(capture, op),
                      at_calling_place(capture, *job.fatal_op)));
    }
    explanation.add(op.ending == Ending::kRaised ? "Raised at" : "Running",
                    describe_where(capture, op));
    if (is_opaque_launch(capture, op)) return;
    explanation.add("Op", describe_call(capture, op));
    return add_makers(explanation, capture, job);
  }
  if (job.last_op && capture.end.kind != ProcessEnd::Kind::kNonFinite) {
    const bool has_error = capture.end.kind != ProcessEnd::Kind::kStopped;
    explanation.add("Last op",
                    describe_ops(capture, {*job.last_op}) +
                        (has_error ? ". The error did not come from a recorded op." : "."));
  }
  if (job.caught_op) {
    explanation.add("Caught",
                    fmt::format("The job was handling an earlier error, from {}: \"{}\"",
                                describe_ops(capture, {*job.caught_op}),
                                printable(first_line(capture.ops[*job.caught_op].error))));
  }
}

void add_makers(Explanation& explanation, const Capture& capture, const JobEnd& job) {
  const char* label = "Made";
  for (const auto& tensor : std::span(job.made).first(std::min(job.made.size(), kMostMade)))
    explanation.add(std::exchange(label, ""), describe_made(capture, tensor));
}

void add_circumstances(Explanation& explanation, const Capture& capture, const JobEnd& job) {
  const char* label = "Devices";
  for (const auto& tensor :
       std::span(job.misplaced).first(std::min(job.misplaced.size(), kMostListed)))
    explanation.add(std::exchange(label, ""), describe_placed(capture, tensor));
  if (job.set_up_problem) explanation.add("Set-up", job.set_up_problem->text);
  // The kernel's out-of-memory killer uses SIGKILL.
  if (job.out_of_memory || capture.end.signal == SIGKILL)
    explanation.add("Memory", printable(fact(capture, facts::kMemory)));
  if (!job.out_of_memory) return;
  const auto& holders = job.out_of_memory->holders;
  label = "Largest";
  for (const auto& holder : std::span(holders).first(std::min(holders.size(), kMostHolders)))
    explanation.add(std::exchange(label, ""), describe_holder(capture, holder));
}

std::string describe_inconclusive(const Capture& capture, const Inconclusive& doubt, Mode mode) {
  using enum Inconclusive::Reason;
  const auto op = doubt.op ? operator_of(capture, capture.ops[*doubt.op]).name : "";
  const std::string& detail = doubt.detail;
  switch (doubt.reason) {
    case kNoGpu:
      return fmt::format("--mode {} needs a GPU, and this torch finds none on this machine",
                         name_of(mode));
    case kKilled:
      return fmt::format("the replay was ended by {}{}", detail,
                         detail == "SIGKILL" ? ", perhaps for lack of memory" : "");
    case kCrashedOnDevice:
      return fmt::format("the replay crashed with {}; --mode blocking can name the op", detail);
    case kCrashedOnPlaceholders: return fmt::format("{} crashed with {} on stand-ins", op, detail);
    case kTimedOut:
      return fmt::format("the replay was stopped after {} s{}", detail,
                         op.empty() ? "" : " in " + op);
    case kOutOfMemory: return "the replay ran out of memory. --memory raises its cap";
    case kError: break;
    case kOperandNotSaved:
      return fmt::format("'{}' of {} was not saved, so it cannot be checked", detail, op);
    case kInputsNotSaved:
      return fmt::format("{} raised an error in the job, and its inputs were not saved", op);
    case kDifferentError:
      return fmt::format("{} fails here in a way that it did not in the job: {}", op, detail);
    case kFaultOnPlaceholders:
      return "the device failed on stand-ins, and not as it did in the job: " + detail;
    case kNonFiniteNotSaved: return "the values that led to the NaN or inf were not saved";
    case kNanFromUnsaved:
      return fmt::format("a {} came out of {}, whose inputs were not saved", detail, op);
    case kNanNotRepeated:
      return fmt::format("a {} came out of {} in the job, and does not in this mode", detail, op);
    case kNanOlderThanTrace: return "the NaN or inf is older than the recorded steps";
    case kNanNotTraced: return detail + ", and the search for its birth did not finish";
    case kNotShownByOneOp: return detail + ", which cannot be shown by that op alone";
    case kNotCutOut:
      return "the failure happens, but could not be cut out of its step before the search ended";
  }
  return detail;
}

}  // namespace torchrepro
