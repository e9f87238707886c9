#include "recorder/collector/capture_writer.h"

#include <algorithm>

#include "base/debug_log.h"
#include "base/memory_limit.h"
#include "base/process_memory.h"
#include "base/sandbox/child.h"
#include "base/text.h"
#include "formats/facts.h"
#include "formats/file/reader.h"
#include "formats/file/writer.h"
#include "formats/process_end.h"
#include "recorder/collector/capture_requests.h"
#include "recorder/collector/causes/causes.h"
#include "recorder/collector/ending.h"
#include "recorder/collector/fault_steps.h"
#include "recorder/collector/machine_facts.h"
#include "recorder/collector/memory/process_tensors.h"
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
                     Capture& capture, std::chrono::milliseconds shorter_limit = {}) {
  try {
    auto response = request_sample_findings(link, as_saved, defect, shorter_limit);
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

journal::EventRange events_of(const JournalReader& journal, const Failure& failure) {
  return failure.capture_request ? failure.capture_request->events
         : failure.pending_error ? failure.pending_error->events
                                 : journal.latest_events();
}

Capture assemble_failure(const JournalReader& journal, const Failure& failure,
                         ReadsAfterFailure* reads) {
  const auto& request = failure.capture_request;
  const uint32_t thread = failure.pending_error ? failure.pending_error->thread : failure.thread;
  // The errors of autograd and of DDP often have their cause in the step before.
  const bool whole_range = request || training_error_in(failure.causes) != TrainingError::kNone;
  auto assembled = assemble(journal, events_of(journal, failure), thread, reads, whole_range);
  if (request) end_with_request(assembled, *request);
  auto& [capture, graphs, positions, scopes, clues] = assembled;
  add_ending(capture, failure);
  splice_graphs(capture, graphs);
  if (failure.follows_fault) drop_work_of_devices(capture);
  if (capture.end.kind == ProcessEnd::Kind::kDeviceFault && !capture.end.devices_healthy &&
      !failure.follows_fault) {
    const auto events = events_to_keep(journal, events_of(journal, failure), /*all=*/true);
    capture.device_stop =
        find_device_stop(capture, events, scopes, journal.header().graph_mark.word);
  }
  if (!request) {
    add_cause(capture, failure, clues, [&] {
      return assemble(journal, events_of(journal, failure), thread, nullptr, /*whole_range=*/true)
          .capture;
    });
  }
  return std::move(capture);
}

void add_peak_memory(Capture& capture, int pid) {
  if (const int64_t peak = peak_private_memory(pid); peak > 0)
    capture.facts[std::string(facts::kPeakHostBytes)] = std::to_string(peak);
}

// The two captures have the same trace, but the job's ending may have become known in between.
void take_explanation(Capture& capture, const Capture& explained) {
  if (explained.ops.size() != capture.ops.size()) return;
  for (size_t op = 0; op < capture.ops.size(); ++op)
    capture.ops[op].snapshots = explained.ops[op].snapshots;
  capture.findings = explained.findings;
  capture.model_findings = explained.model_findings;
  if (const auto reason = explained.facts.find(facts::kNotExplained);
      reason != explained.facts.end())
    capture.facts.insert(*reason);
}

}  // namespace

Capture CaptureWriter::explain(const Process& process, const Failure& failure, LiveProcess& live,
                               std::chrono::steady_clock::time_point deadline) const {
  using namespace std::chrono_literals;
  constexpr auto kTimeForSamples = 1s;
  const Capture as_saved = assemble_failure(*process.journal, failure, nullptr);
  Capture capture = as_saved;
  try {
    if (live.state() == LiveProcess::State::kPaused) add_peak_memory(capture, process.pid);
    const int64_t room = std::min(folder_.free_bytes(), usable_memory()) / 4;
    ProcessTensors tensors(live, as_saved, {},
                           {.kept = std::min(process.journal->capacity(), room)});
    const sandbox::Deadline limit(deadline - kTimeForSamples);
    const auto defect = analyses_.explain_non_finite(capture, tensors);
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left <= kTimeForSamples)
      capture.facts[std::string(facts::kNotExplained)] = "the time for the pause ran out";
    if (defect && left > 0ms) examine_samples(live.link(), as_saved, *defect, capture, left);
  } catch (const std::exception& error) {
    debug_log("the value that is not finite could not be explained: {}", error.what());
    capture.facts[std::string(facts::kNotExplained)] = error.what();
  }
  return capture;
}

void CaptureWriter::complete(const Written& written, const JournalReader& journal,
                             LiveProcess& live) const {
  const bool is_fault = written.capture.end.kind == ProcessEnd::Kind::kDeviceFault;
  if (!is_fault && !written.findings.needs_model) return;
  try {
    live.link().keep_waiting();
    Capture capture = read_capture(written.path);
    const int64_t room = std::min(folder_.free_bytes(), usable_memory()) / 4;
    ProcessTensors tensors(live, written.capture, folder_of(written.path),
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
  ReadsAfterFailure reads_after_failure(
      std::bind_front(&ProcessLink::read_tensor, live != nullptr ? &live->link() : nullptr));
  auto capture =
      assemble_failure(journal, failure, live != nullptr ? &reads_after_failure : nullptr);
  if (capture.ops.empty()) return std::nullopt;
  const auto explained = request ? process.explained.find(request->at) : process.explained.end();
  if (explained != process.explained.end()) {
    take_explanation(capture, explained->second);
    live = nullptr;
  } else if (live != nullptr && capture.end.kind == ProcessEnd::Kind::kNonFinite) {
    take_explanation(capture, explain(process, failure, *live,
                                      std::chrono::steady_clock::now() + kLongestPause));
    live = nullptr;
  }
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
    const Capture as_saved = assemble_failure(journal, failure, nullptr);
    if (drops_weights) capture = as_saved;
    if (has_batch || is_fault) findings = first_look_at(as_saved, analyses_);
    if (findings.defect) examine_samples(live->link(), as_saved, *findings.defect, capture);
    if (findings.has_faulted) live->note_faulting_op(capture.ops.at(*findings.failed_op).serial);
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
    add_fault_steps(journal, events_of(journal, failure), capture.facts);
    // `complete` replaces this fact.
    capture.facts[std::string(facts::kDeviceUnreadable)] =
        live != nullptr ? "torchrepro was stopped, or ran out of disk space"
                        : "the process had already ended";
  }
  if (!failure.later_ending.empty()) add_peak_memory(capture, process.pid);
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
