#include "recorder/collector/capture_writer.h"

#include <algorithm>

#include "base/debug_log.h"
#include "base/process_memory.h"
#include "base/text.h"
#include "formats/facts.h"
#include "formats/process_end.h"
#include "recorder/collector/capture_requests.h"
#include "recorder/collector/ending.h"
#include "recorder/collector/fault_steps.h"
#include "recorder/collector/machine_facts.h"
#include "recorder/collector/reads_after_failure.h"
#include "recorder/collector/sample_request.h"
#include "recorder/collector/socket_memory_source.h"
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

}  // namespace

// Errors are only logged, because the capture must be written even without findings.
void CaptureWriter::examine_samples(int socket, const Capture& as_saved, Capture& capture) const {
  try {
    const auto defect = find_defect_(as_saved);
    if (!defect) return;
    auto response = request_sample_findings(socket, as_saved, *defect);
    debug_log("the process was asked about its samples, and {}",
              response ? "responded" : "did not respond");
    if (response) add_findings(capture, *defect, std::move(*response));
  } catch (const std::exception& error) {
    debug_log("the samples could not be examined: {}", error.what());
  }
}

std::optional<CaptureWriter::Written> CaptureWriter::write(
    const Process& process, const Failure& failure, bool process_is_waiting,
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
  SocketMemorySource failed_process(process.socket.get());
  ReadsAfterFailure reads_after_failure(failed_process);
  auto capture = assemble_with(process_is_waiting ? &reads_after_failure : nullptr);
  if (capture.ops.empty()) return std::nullopt;
  const uint64_t dropped = journal.header().ops_dropped;
  debug_log("process {} ended with \"{}\". Its capture has {} ops, and {} were dropped",
            process.pid, first_line(fact(capture, facts::kReported)), capture.ops.size(), dropped);

  const bool is_non_op = is_non_op_error(capture);
  const bool has_batch = capture.facts.contains(facts::kLoadError) ||
                         (!capture.loaders.empty() && !is_non_op && !is_secondary_failure(capture));
  const bool drops_weights = is_non_op && !was_asked_for_all(capture);
  if (process_is_waiting && (drops_weights || has_batch)) {
    const Capture as_saved = assemble_with(nullptr);
    if (drops_weights) capture = as_saved;
    if (has_batch) examine_samples(process.socket.get(), as_saved, capture);
  }
  if (drops_weights) {
    debug_log("no op raised its error, so its weights are not read");
    drop_weights(capture, kNonOpErrorBytes);
  }
  if (process_is_waiting && !drops_weights) reads_after_failure.grant(folder_.free_bytes());
  if (is_secondary_failure(capture) && drop_large_tensors(capture, kSecondaryFailureBytes))
    debug_log("its large tensors are dropped, since it only followed another process's failure");
  if (dropped > 0) capture.facts[std::string(facts::kOpsDropped)] = std::to_string(dropped);
  capture.facts.insert(facts_.begin(), facts_.end());
  add_sources(capture, process.started);
  add_machine_facts(capture);
  if (capture.end.kind == ProcessEnd::Kind::kDeviceFault)
    add_fault_steps(journal, events, capture.facts);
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
  return Written{std::move(path), std::move(capture)};
}

}  // namespace torchrepro::collector
