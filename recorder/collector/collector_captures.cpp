// The part of the Collector that writes the captures of failures, device faults and capture
// requests.

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/debug_log.h"
#include "formats/facts.h"
#include "formats/process_end.h"
#include "recorder/collector/capture_requests.h"
#include "recorder/collector/collector.h"
#include "recorder/journal/exit_handlers.h"

namespace torchrepro::collector {
namespace {

namespace fs = std::filesystem;
using journal::PendingError;
using journal::State;
using recorder::time_now;

bool is_raised(const journal::CaptureRequest& request) {
  return request.state == journal::CaptureRequest::State::kRaised;
}

bool is_caused_by_another_process(const Failure& failure) {
  const auto text = failure.causes + "\n" + failure.uncaught;
  return is_error_of_kind(text, ErrorKind::kLostPeer) ||
         is_error_of_kind(text, ErrorKind::kChildFailed);
}

}  // namespace

bool Collector::has_capture_request(const Process& process) {
  return process.journal &&
         std::ranges::any_of(process.journal->header().capture_requests, is_raised);
}

// Returns whether the failure is only a side effect of stopping the job, or was already captured as
// a hang.
bool Collector::is_redundant(const Process& process, const Failure& failure) const {
  const auto& hang = process.hang_capture;
  const bool has_op_error = failure.pending_error &&
                            failure.pending_error->kind != PendingError::Kind::kOther &&
                            !is_caused_by_another_process(failure);
  if (has_op_error)
    return hang && hang->pending_error == failure.pending_error->id &&
           collection_.reported.contains(hang->path);
  // Ctrl-C ends one rank before the others, which then lose their connections.
  return hang.has_value() || (follows_interrupt(process) && is_caused_by_another_process(failure));
}

void Collector::handle_failure(Process& process, LiveProcess* live) {
  try {
    Failure failure = read_failure(*process.journal, time_now(), std::nullopt);
    find_pending_error(*process.journal, failure);
    if (const auto* request = request_just_before(*process.journal, failure)) {
      failure.capture_request = request->details;
      failure.pending_error.reset();
      process.journal->mark_written(*request);
    }
    write_capture_requests(process);
    const bool died_of_fault = failure.state != State::kRunning && failure.pending_error &&
                               failure.pending_error->kind == PendingError::Kind::kDeviceFault;
    if (!died_of_fault) write_survived_fault(process, live, /*reports=*/false);
    const bool has_op_error =
        failure.pending_error && failure.pending_error->kind != PendingError::Kind::kOther;
    const bool needs_no_capture = failure.state == State::kRunning ||
                                  (died_of_fault && process.fault_written) ||
                                  is_redundant(process, failure);
    if (!needs_no_capture && (has_op_error || !write_from_worker(failure)))
      write(process, failure, live);
  } catch (const std::exception& error) {
    collection_.write_errors.push_back(
        fmt::format("process {} failed, but left no capture: {}", process.pid, error.what()));
  }
  process.journal = nullptr;
  process.provisional.reset();
}

// The process has a dead device, or exits with an error code while it handles an exception. The
// capture of such an exit is written once the process has ended.
void Collector::handle_ending(Process& process) {
  LiveProcess live(process.socket.get(), *process.journal, LiveProcess::State::kExiting);
  if (!find_device_fault(*process.journal)) return rescue(process, live, nullptr);
  // An exit code of 0 would leave the fault unmentioned at the end of the job.
  write_survived_fault(process, &live, /*reports=*/process.journal->header().code == 0);
}

// A pool's worker catches an error and lives on, and the parent raises the error again. If this
// failure is such a parent's, writes the capture from the worker's journal and returns true.
bool Collector::write_from_worker(const Failure& failure) {
  if (!failure.device_error.empty() || is_error_of_kind(failure.causes, ErrorKind::kChildFailed))
    return false;
  std::vector<Process*> others;
  for (auto& process : living_) others.push_back(&process);
  for (auto& ended : ended_.all()) others.push_back(&ended.process);
  Process* worker = nullptr;
  std::optional<PendingError> latest;
  for (Process* other : others) {
    if (!other->journal) continue;
    const State state = other->journal->header().state;
    if (state != State::kRunning && state != State::kClean) continue;
    const auto error = find_named_error(*other->journal, failure);
    if (!error || (latest && latest->at > error->at)) continue;
    worker = other;
    latest = error;
  }
  if (!latest) return false;
  debug_log("this error was first raised in process {}", worker->pid);
  const bool is_fault = latest->kind == PendingError::Kind::kDeviceFault;
  if (is_fault && std::exchange(worker->fault_written, true)) return true;
  Failure own = is_fault ? survived_fault(*worker->journal, *latest) : failure;
  own.pending_error = latest;
  own.traceback = failure.traceback;
  own.later_ending.clear();
  own.devices_checked = is_fault;
  if (!is_fault) own.memory.clear();
  auto live = is_fault ? through_service(*worker) : nullptr;
  return write(*worker, own, live.get()).has_value();
}

void Collector::write_fault_of_running(Process& process, bool reports) {
  if (process.fault_written || !find_device_fault(*process.journal)) return;
  write_survived_fault(process, through_service(process).get(), reports);
}

void Collector::write_survived_fault(Process& process, LiveProcess* live, bool reports) {
  const auto fault = find_device_fault(*process.journal);
  if (!fault || std::exchange(process.fault_written, true)) return;
  const auto path = write(process, survived_fault(*process.journal, *fault), live);
  if (!path || !reports) return;
  collection_.reported.insert(*path);
  listeners_.on_survived({*path}, /*is_repeat=*/false);
}

std::vector<fs::path> Collector::write_capture_requests(Process& process) {
  std::vector<fs::path> paths;
  process.request_due.reset();
  for (const auto& request : process.journal->header().capture_requests) {
    if (!is_raised(request)) continue;
    try {
      Failure failure = failure_of_request(*process.journal, request.details);
      if (process.ended_in_pause && !failure.later_ending.empty()) {
        failure.later_ending.clear();
        failure.reported = "a signal during the pause";
      }
      const auto written = write_file(process, failure,
                                      /*live=*/nullptr, collection_.write_errors);
      if (written && request.details.subject == journal::CaptureRequest::Subject::kStep) {
        collection_.steps.push_back(written->path);
        listeners_.on_step(written->path);
      } else if (written) {
        paths.push_back(collection_.captures.emplace_back(written->path));
        // A rescue that was made in the pause is reported with this capture.
        for (auto& rescue : collection_.rescues) {
          if (rescue.capture.empty()) rescue.capture = written->path;
        }
      }
    } catch (const std::exception& error) {
      collection_.write_errors.push_back(
          fmt::format("process {} continued, and its capture could not be written: {}", process.pid,
                      error.what()));
    }
    process.journal->mark_written(request);
  }
  return paths;
}

// A NaN spreads from one rank to all, so the capture requests of all processes are reported
// together.
void Collector::report_capture_requests(const Process& first) {
  std::vector<fs::path> paths;
  const auto reported_before = reported_ranks_;
  bool is_repeat = !reported_before.empty();
  for (auto& process : living_) {
    if (!has_capture_request(process)) continue;
    const auto& header = process.journal->header();
    if (header.state != State::kRunning && header.state != State::kClean && &process != &first)
      continue;  // The process has failed, and its failure may share a capture with the request.
    const auto own = write_capture_requests(process);
    if (own.empty()) continue;
    paths.insert(paths.end(), own.begin(), own.end());
    is_repeat &= header.group_count > 0 && !reported_before.contains(process.pid);
    if (header.group_count > 0) reported_ranks_.insert(process.pid);
  }
  collection_.reported.insert(paths.begin(), paths.end());
  if (!paths.empty()) listeners_.on_survived(paths, is_repeat);
}

std::optional<CaptureWriter::Written> Collector::write_file(
    const Process& process, Failure failure, LiveProcess* live,
    std::vector<std::string>& warnings) const {
  failure.started_at = process.joined;
  failure.last_seen_at = process.gone != 0 ? process.gone : time_now();
  return writer_.write(process, failure, live, warnings);
}

std::optional<fs::path> Collector::write(Process& process, const Failure& failure,
                                         LiveProcess* live) {
  // This capture replaces any unreported capture of the same process's hang.
  process.provisional.reset();
  if (process.hang_capture && !collection_.reported.contains(process.hang_capture->path)) {
    std::erase(collection_.captures, process.hang_capture->path);
    ::unlink(process.hang_capture->path.c_str());
    process.hang_capture.reset();
  }
  std::optional<CaptureWriter::Written> written;
  try {
    written = write_file(process, failure, live, collection_.write_errors);
    if (!written) {
      debug_log("process {} failed before it ran an op, and gets no capture", process.pid);
      ++collection_.failed_before_any_op;
    }
  } catch (const std::exception& error) {
    collection_.write_errors.push_back(
        fmt::format("process {} failed, but left no capture: {}", process.pid, error.what()));
  }
  ended_.note_failure(process, failure, written ? &written->capture : nullptr);
  if (!written) return std::nullopt;
  collection_.captures.push_back(written->path);
  if (live != nullptr) {
    // The training state comes first, since a launcher may kill the process at any moment.
    rescue(process, *live, &*written);
    writer_.complete(*written, *process.journal, *live);
  } else if (written->capture.end.kind == ProcessEnd::Kind::kDeviceFault) {
    note_missed_rescue(process, written->path);
  }
  if (written->capture.facts.contains(facts::kInteractive) && live != nullptr &&
      live->state() == LiveProcess::State::kFailed) {
    collection_.reported.insert(written->path);
    listeners_.on_survived({written->path}, /*is_repeat=*/false);
  } else if (!is_secondary_failure(written->capture)) {
    has_unreported_cause_ = true;
  }
  return written->path;
}

}  // namespace torchrepro::collector
