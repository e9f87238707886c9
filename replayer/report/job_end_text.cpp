#include "replayer/report/job_end_text.h"

#include <ranges>

#include "base/text.h"
#include "pytorch/ops/display_name.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

constexpr size_t kMostHolders = 5;
constexpr size_t kMostRejectedTensors = 4;

// " at train.py:12  x = torch.cat(parts)", on one line.
std::string at_statement(const std::optional<SourceLocation>& source) {
  return source ? at_place(source) + "  " + printable(first_line(source->statement)) : "";
}

std::string describe_misplaced(const MisplacedTensor& tensor) {
  auto text = fmt::format("'{}' is on {}", parameter_display_name(tensor.parameter),
                          describe_value({tensor.device}));
  if (tensor.is_weight) return text + ", and is a weight";
  return tensor.made_by ? text + ", from " + describe_op(*tensor.made_by) : text;
}

std::string describe_rejected(const RejectedTensorReport& tensor) {
  return fmt::format("{}: {}, by {}{}", list_of(tensor.parameters, parameter_display_name),
                     describe_tensor(tensor.dtype, tensor.sizes),
                     printable(ops::display_name(tensor.made_by)), at_statement(tensor.made_at));
}

std::string describe_holder(const OutOfMemoryReport::Holder& holder) {
  auto text =
      fmt::format("{} in {} ", format_size(holder.bytes), count_of(holder.tensors, "tensor"));
  if (!holder.operator_name) return text + "that no recorded op made";
  return text + "from " + printable(ops::display_name(*holder.operator_name)) +
         (holder.module.empty() ? "" : " in " + printable(holder.module)) +
         at_statement(holder.source);
}

void add_fatal_op(TextBlock& block, const FatalOpReport& fatal) {
  using enum FatalOpReport::Role;
  if (fatal.role == kMetDeviceError) {
    return block.add("Surfaced",
                     fmt::format("in {}{}, but a device reports its errors late.",
                                 printable(fatal.op.display_name), at_place(fatal.called_at)));
  }
  block.add(fatal.role == kRaised ? "Raised at" : "Running", describe_where(fatal.op));
  if (fatal.op.is_opaque_launch) return;
  block.add("Module", printable(fatal.op.module));
  block.add("Op", fatal.op.call);
  add_rejected_tensors(block, fatal.rejected_tensors);
}

}  // namespace

std::string describe_failing_steps(const JobEndReport& job) {
  if (!job.first_step) return fmt::format("step {} or an earlier one", job.last_step);
  if (job.first_step == job.last_step) return fmt::format("step {}", job.last_step);
  return fmt::format("one of steps {} to {}", *job.first_step, job.last_step);
}

void add_ops_at_end(TextBlock& block, const JobEndReport& job) {
  if (job.fatal_op) add_fatal_op(block, *job.fatal_op);
  if (job.last_op) {
    block.add("Last op",
              describe_op(*job.last_op) +
                  (job.was_stopped ? "." : ". The error did not come from a recorded op."));
  }
  if (job.caught_op) {
    block.add("Caught",
              fmt::format("The job was handling an earlier error, from {}: \"{}\"",
                          describe_op(*job.caught_op), printable(first_line(job.caught_error))));
  }
}

void add_rejected_tensors(TextBlock& block, const std::vector<RejectedTensorReport>& tensors) {
  block.add_each("Made", std::views::take(tensors, kMostRejectedTensors), describe_rejected);
}

void add_circumstances(TextBlock& block, const JobEndReport& job, bool lists_largest) {
  block.add_each("Devices", std::views::take(job.misplaced_tensors, kMostListed),
                 describe_misplaced);
  block.add("Set-up", job.set_up_problem);
  block.add("Memory", printable(job.memory_usage));
  if (job.out_of_memory && lists_largest) {
    block.add_each("Largest", std::views::take(job.out_of_memory->largest, kMostHolders),
                   describe_holder);
  }
}

void add_aftermath(TextBlock& block, const JobEndReport& job) {
  using enum JobEndReport::Aftermath;
  switch (job.aftermath) {
    case kNothingToReport: return;
    case kContinuedAfterNan:
      return block.add("Survived", "The job continued, and torchrepro did not change it.");
    case kEndedAfterNan:
      return block.add("Ended", fmt::format("The job ended right after this, with \"{}\".",
                                            printable(job.error_summary)));
    case kContinuedWithDeadDevice:
      return block.add("Survived",
                       "The job continued after this error, but its device is dead: everything "
                       "that the process runs on it will fail, until the process is restarted.");
    case kStoppedLater:
      return block.add("Survived",
                       fmt::format("This error did not end the job, which caught it or hung in its "
                                   "cleanup. The job was stopped later: \"{}\".",
                                   printable(job.later_ending)));
    case kCaughtAndEndedLater:
      return block.add("Survived", fmt::format("The job caught this error and continued. It ended "
                                               "later with \"{}\", which may have another cause.",
                                               printable(job.later_ending)));
  }
}

}  // namespace torchrepro
