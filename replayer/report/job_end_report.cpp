#include <csignal>

#include "base/text.h"
#include "formats/facts.h"
#include "replayer/report/report_parts.h"

namespace torchrepro {
namespace {

FatalOpReport report_fatal_op(const Capture& capture, const JobEnd& job, size_t op) {
  using enum FatalOpReport::Role;
  return {.op = summarize_op(capture, op),
          .role = job.error_is_late                           ? kMetDeviceError
                  : capture.ops[op].ending == Ending::kRaised ? kRaised
                                                              : kWasRunning,
          .called_at = calling_location(capture, op),
          .rejected_tensors = report_rejected_tensors(capture, job)};
}

// A device reports its errors late, so the last step that the job began need not be the failing
// one.
void add_failing_steps(JobEndReport& report, const Capture& capture) {
  report.first_step = report.last_step = capture.ops.empty() ? 0 : capture.ops.back().step;
  if (capture.end.kind != ProcessEnd::Kind::kDeviceFault) return;
  report.first_step = parse_integer(fact(capture, facts::kFirstFaultStep));
  report.last_step = parse_integer(fact(capture, facts::kLastFaultStep)).value_or(report.last_step);
  if (!report.first_step && report.last_step == 0) report.first_step = 0;
}

void add_ops_at_end(JobEndReport& report, const Capture& capture, const JobEnd& job) {
  if (job.fatal_op) {
    report.fatal_op = report_fatal_op(capture, job, *job.fatal_op);
    return;
  }
  if (job.last_op && capture.end.kind != ProcessEnd::Kind::kNonFinite)
    report.last_op = summarize_op(capture, *job.last_op);
  if (job.caught_op) {
    report.caught_op = summarize_op(capture, *job.caught_op);
    report.caught_error = capture.ops[*job.caught_op].error;
  }
}

OutOfMemoryReport report_out_of_memory(const Capture& capture, const MemoryExhaustion& memory) {
  OutOfMemoryReport report{memory.device};
  for (const MemoryHolder& holder : memory.holders) {
    auto& entry = report.largest.emplace_back();
    entry.bytes = holder.bytes;
    entry.tensors = holder.count;
    entry.module = holder.module;
    if (holder.operator_id) entry.operator_name = capture.operators[*holder.operator_id].name;
    if (holder.source != nullptr) entry.source = location_of(capture, *holder.source);
  }
  return report;
}

JobEndReport::Aftermath aftermath_of(const Capture& capture,
                                     const std::optional<NonFiniteEventReport>& event) {
  using enum JobEndReport::Aftermath;
  const bool continued = !fact(capture, facts::kContinuedAfterError).empty();
  if (event && !event->stopped_by_guard) return continued ? kContinuedAfterNan : kEndedAfterNan;
  if (!continued) return kNothingToReport;
  if (capture.end.kind == ProcessEnd::Kind::kDeviceFault) return kContinuedWithDeadDevice;
  return capture.end.kind == ProcessEnd::Kind::kStopped ? kStoppedLater : kCaughtAndEndedLater;
}

}  // namespace

std::string summarize_job_error(const Capture& capture) {
  auto line = first_line(fact(capture, facts::kReported));
  if (const auto uncaught = fact(capture, facts::kUncaught); !uncaught.empty())
    line += ", after " + first_line(uncaught);
  return line.substr(0, 300);
}

std::vector<RejectedTensorReport> report_rejected_tensors(const Capture& capture,
                                                          const JobEnd& job) {
  std::vector<RejectedTensorReport> tensors;
  for (const RejectedTensor& tensor : job.rejected) {
    const Storage& storage = capture.storages[tensor.view.storage];
    tensors.push_back({tensor.parameters, tensor.view.dtype, tensor.view.sizes, storage.made_by,
                       user_location(capture, storage.made_at)});
  }
  return tensors;
}

JobEndReport report_job_end(const Capture& capture, const JobEnd& job,
                            const std::optional<NonFiniteEventReport>& event) {
  JobEndReport report{.error = fact(capture, facts::kReported),
                      .error_summary = summarize_job_error(capture),
                      .rank = fact(capture, facts::kRank),
                      .was_stopped = capture.end.kind == ProcessEnd::Kind::kStopped,
                      .aftermath = aftermath_of(capture, event),
                      .later_ending = fact(capture, facts::kContinuedAfterError)};
  add_failing_steps(report, capture);
  add_ops_at_end(report, capture, job);
  report.device_stop = report_device_stop(capture);
  for (const PlacedTensor& tensor : job.misplaced) {
    report.misplaced_tensors.push_back(
        {tensor.parameter, tensor.device, tensor.weight,
         tensor.made_by ? std::optional(summarize_op(capture, *tensor.made_by)) : std::nullopt});
  }
  if (job.set_up_problem) report.set_up_problem = job.set_up_problem->text;
  // Linux's out-of-memory killer uses SIGKILL.
  if (job.out_of_memory || capture.end.signal == SIGKILL)
    report.memory_usage = fact(capture, facts::kMemory);
  if (job.out_of_memory) report.out_of_memory = report_out_of_memory(capture, *job.out_of_memory);
  return report;
}

}  // namespace torchrepro
