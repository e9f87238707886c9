#include "recorder/collector/capture_writer.h"

#include <algorithm>

#include "base/debug_log.h"
#include "base/memory_limit.h"
#include "base/process_memory.h"
#include "base/text.h"
#include "formats/facts.h"
#include "formats/file/reader.h"
#include "formats/file/writer.h"
#include "formats/process_end.h"
#include "recorder/collector/capture_requests.h"
#include "recorder/collector/ending.h"
#include "recorder/collector/fault_steps.h"
#include "recorder/collector/machine_facts.h"
#include "recorder/collector/memory/dead_gpu_tensors.h"
#include "recorder/collector/reads_after_failure.h"
#include "recorder/collector/sample_request.h"
#include "recorder/collector/sources.h"
#include "recorder/collector/trimming.h"

namespace torchrepro::collector {
namespace {

// The budgets for tensor bytes in the capture of a process that failed only because another process
// did, and in the capture of a non-op error.
constexpr int64_t kSecondaryFailureBytes = 512 << 10;
constexpr int64_t kNonOpErrorBytes = 4 << 20;

bool was_asked_for_all(const Capture& capture) {
  return capture.facts.contains(facts::kSavesAll) || capture.facts.contains(facts::kWatchesNan);
}

// Errors are only logged, because the capture must be written even without findings.
void examine_samples(ProcessLink& link, const Capture& as_saved, const BatchDefect& defect,
                     Capture& capture) {
  try {
    auto response = request_sample_findings(link, as_saved, defect);
    debug_log("the process was asked about its samples, and {}",
              response ? "responded" : "did not respond");
    if (response) add_findings(capture, defect, std::move(*response));
  } catch (const std::exception& error) {
    debug_log("the samples could not be examined: {}", error.what());
  }
}

FirstFindings first_look_at(const Capture& capture, const CaptureWriter::Analyses& analyses) {
  try {
    return analyses.take_first_look(capture);
  } catch (const std::exception& error) {
    debug_log("the capture could not be examined: {}", error.what());
    return {};
  }
}

}  // namespace

void CaptureWriter::complete(const Written& written, const JournalReader& journal,
                             LiveProcess& live) const {
  const bool is_fault = written.capture.end.kind == ProcessEnd::Kind::kDeviceFault;
  if (!is_fault && !written.findings.needs_model) return;
  try {
    live.link().keep_waiting();
    Capture capture = read_capture(written.path);
    const int64_t room = std::min(folder_.free_bytes(), usable_memory()) / 4;
    DeadGpuTensors tensors(live, written.capture, folder_of(written.path),
                           {.kept = std::min(journal.capacity(), room), .read = room});
    const auto defect =
        analyses_.complete_capture(capture, written.findings, is_fault ? &tensors : nullptr);
    if (!is_fault && capture.model_findings.empty()) return;
    if (defect && live.link().is_open()) examine_samples(live.link(), capture, *defect, capture);
    PendingFile file(folder_of(written.path));
    write_capture(capture, file.descriptor());
    file.publish(written.path);
  } catch (const std::exception& error) {
    debug_log("the capture could not be completed: {}", error.what());
  }
}

std::optional<CaptureWriter::Written> CaptureWriter::write(
    const Process& process, const Failure& failure, LiveProcess* live,
    std::vector<std::string>& warnings) const {
  const JournalReader& journal = *process.journal;
  const auto& pending_error = failure.pending_error;
  const auto& request = failure.capture_request;
  const auto events = request         ? request->events
                      : pending_error ? pending_error->events
                                      : journal.latest_events();
  const auto assemble_with = [&](ReadsAfterFailure* reads) {
    auto assembled =
        assemble(journal, events, pending_error ? pending_error->thread : failure.thread, reads,
                 /*whole_range=*/request.has_value());
    if (request) end_with_request(assembled, *request);
    auto& [capture, graphs, positions] = assembled;
    add_ending(capture, failure);
    splice_graphs(capture, graphs);
    if (failure.follows_fault) drop_work_of_devices(capture);
    return std::move(capture);
  };
  ReadsAfterFailure reads_after_failure(
      std::bind_front(&ProcessLink::read_tensor, live != nullptr ? &live->link() : nullptr));
  auto capture = assemble_with(live != nullptr ? &reads_after_failure : nullptr);
  if (capture.ops.empty()) return std::nullopt;
  const uint64_t dropped = journal.header().ops_dropped;
  debug_log("process {} ended with \"{}\". Its capture has {} ops, and {} were dropped",
            process.pid, first_line(fact(capture, facts::kReported)), capture.ops.size(), dropped);

  const bool is_non_op = is_non_op_error(capture);
  const bool has_batch = capture.facts.contains(facts::kLoadError) ||
                         (!capture.loaders.empty() && !is_non_op && !is_secondary_failure(capture));
  const bool drops_weights = is_non_op && !was_asked_for_all(capture);
  const bool is_fault = capture.end.kind == ProcessEnd::Kind::kDeviceFault;
  FirstFindings findings;
  if (live != nullptr && (drops_weights || has_batch || is_fault)) {
    const Capture as_saved = assemble_with(nullptr);
    if (drops_weights) capture = as_saved;
    if (has_batch || is_fault) findings = first_look_at(as_saved, analyses_);
    if (findings.defect) examine_samples(live->link(), as_saved, *findings.defect, capture);
    if (findings.has_asserted) live->note_faulting_op(capture.ops.at(*findings.failed_op).serial);
  }
  if (drops_weights) {
    debug_log("no op raised its error, so its weights are not read");
    drop_weights(capture, kNonOpErrorBytes);
  }
  if (live != nullptr && !drops_weights) reads_after_failure.grant(folder_.free_bytes());
  if (is_secondary_failure(capture) && drop_large_tensors(capture, kSecondaryFailureBytes))
    debug_log("its large tensors are dropped, since it only followed another process's failure");
  if (dropped > 0) capture.facts[std::string(facts::kOpsDropped)] = std::to_string(dropped);
  capture.facts.insert(facts_.begin(), facts_.end());
  add_sources(capture, process.started);
  add_machine_facts(capture);
  if (is_fault) {
    add_fault_steps(journal, events, capture.facts);
    // `complete` replaces this fact.
    capture.facts[std::string(facts::kDeviceUnreadable)] =
        live != nullptr ? "torchrepro was stopped, or ran out of disk space"
                        : "the process had already ended";
  }
  if (const int64_t peak = failure.later_ending.empty() ? 0 : peak_private_memory(process.pid);
      peak > 0)
    capture.facts[std::string(facts::kPeakHostBytes)] = std::to_string(peak);
  auto path = folder_.publish(capture, warnings);

  // A process that still runs may have dropped the pending error meanwhile, and reused its
  // segments.
  if (pending_error && std::ranges::count(journal.pending_errors(), pending_error->id,
                                          &journal::PendingError::id) == 0) {
    std::filesystem::remove(path);
    throw std::runtime_error("it continued, and overwrote the failing step");
  }
  for (auto& op : capture.ops) op.snapshots.clear();
  return Written{std::move(path), std::move(capture), std::move(findings)};
}

}  // namespace torchrepro::collector
