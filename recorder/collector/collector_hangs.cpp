// The part of the Collector that handles a job that neither makes progress nor ends.
//
// A process that hangs never reports a failure, and `record` may be killed along with the process.
// So a capture is written while the process is still alive. The capture is kept and explained if it
// shows a failure and the job has been asked to stop. Otherwise the capture is provisional: it is
// removed when the process continues or ends.

#include <algorithm>
#include <csignal>

#include "base/debug_log.h"
#include "recorder/collector/collector.h"
#include "recorder/journal/exit_handlers.h"

namespace torchrepro::collector {
namespace {

// A job that is asked to stop gets this long to end by itself, which gives a fuller capture.
constexpr int64_t kTimeToStop = 2 * kSecond;

// A process that has run no op for this long is not in the middle of changing its journal.
constexpr int64_t kQuietTime = kSecond;

// An error counts as unresolved once the process has run no op for this long. The second, longer
// time applies if nobody has asked the job to stop.
constexpr int64_t kHangAfterError = 3 * kSecond;
constexpr int64_t kHangWithoutSignal = 10 * kSecond;

bool calls_collectives(const Process& process) { return process.journal->header().group_count > 0; }

// The recorder fills in `set_up` at the first op that runs on a GPU.
bool uses_device(const Process& process) {
  return process.journal->header().failure_texts.set_up.front() != '\0';
}

// Returns whether training has begun. Before that, ranks may wait for each other on purpose, for
// example during a download.
bool has_begun_its_work(const JournalReader& journal) {
  if (journal.header().steps > 0) return true;
  const auto calls = journal.collectives();
  return !calls.empty() && calls.back().number > 1 && calls.back().name != "barrier";
}

Failure::Hang hang_of(const Process& process) {
  const auto at_stop = process.at_stop.value_or(Process::AtStop());
  const int64_t idle_time = std::max(process.activity.idle_time(), at_stop.idle_time);
  return {.signal = at_stop.signal,
          .idle_seconds = idle_time / kSecond,
          .stalled = process.activity.is_unusual_pause() && has_begun_its_work(*process.journal),
          .device_behind = process.journal->has_unfinished_device_work(),
          .uses_device = uses_device(process),
          .threads = process.stalled_threads};
}

// Describes an idle process that has no error. Its capture is made from its latest events.
Failure failure_of_idle_process(const Process& process) {
  Failure failure = read_failure(*process.journal, recorder::time_now(), std::nullopt);
  failure.state = journal::State::kRunning;
  failure.hang = hang_of(process);
  return failure;
}

}  // namespace

void Collector::note_stop_signal(int signal) {
  // The signal wakes the job, so the job's state is recorded as it was before the signal. A second
  // signal does not repeat the check, because ranks diverge during a shutdown and would seem to
  // hang.
  const bool is_shutting_down = std::ranges::any_of(
      living_, [](const Process& process) { return process.at_stop.has_value(); });
  if (!is_shutting_down || recorder::time_now() - stop_signal_at_ > kLongestShutdown) {
    stop_signal_at_ = recorder::time_now();
    for (auto& process : living_) {
      if (!process.journal) continue;
      process.at_stop = {signal, process.journal->header().steps, process.activity.idle_time()};
    }
    try {
      write_hung_processes();
    } catch (const std::exception& error) {
      debug_log("the job could not be examined for a hang: {}", error.what());
    }
  }
  for (auto& process : living_) {
    if (process.at_stop && signal != SIGINT) process.at_stop->signal = signal;
  }
  if (signal == SIGINT) note_interrupt();
}

// Ranks that wait for each other raise no error, and neither does a stuck device. So the captures
// of idle processes are written first, and kept only if they show a hang.
void Collector::write_hung_processes() {
  const auto is_quiet = [](const Process& process) {
    return process.activity.idle_time() >= kQuietTime && !process.hang_capture &&
           process.journal->header().state != journal::State::kFailed;
  };
  std::vector<Process*> ranks;
  for (auto& process : living_) {
    if (!process.journal) continue;
    if (calls_collectives(process)) {
      ranks.push_back(&process);
    } else if (is_quiet(process) && !process.fault_written &&
               !find_device_fault(*process.journal) &&
               (uses_device(process) || process.stalled_threads)) {
      keep_if_hung({&process});
    }
  }
  if (ranks.empty() || !std::ranges::all_of(ranks, [&](Process* rank) { return is_quiet(*rank); }))
    return;
  const int64_t first_joined = ranks.front()->joined;
  for (auto& ended : ended_.all()) {
    if (!ended.rank.empty() && ended.process.gone > first_joined && !ended.process.hang_capture)
      ranks.push_back(&ended.process);
  }
  keep_if_hung(ranks);
}

Failure Collector::failure_of_idle(const Process& process) const {
  return find_unresolved_failure(process).value_or(failure_of_idle_process(process));
}

void Collector::keep_if_hung(const std::vector<Process*>& processes) {
  std::vector<Process*> written;
  std::vector<std::filesystem::path> paths;
  for (Process* process : processes) {
    Failure failure = failure_of_idle(*process);
    if (process->gone != 0) {
      failure = read_failure(*process->journal, process->gone, std::nullopt);
      find_pending_error(*process->journal, failure);
      failure.ended_first = failure.state == journal::State::kRunning;
    }
    if (!write_provisionally(*process, failure)) continue;
    written.push_back(process);
    paths.push_back((*process->provisional)->path());
  }
  const auto has_stalled = [](const Process* process) {
    return process->stalled_threads.has_value();
  };
  const bool is_hung =
      !paths.empty() && (std::ranges::any_of(written, has_stalled) || listeners_.shows_hang(paths));
  debug_log("the captures of {} idle processes show {}", paths.size(), is_hung ? "a hang" : "none");
  for (Process* process : written) {
    if (is_hung) keep_provisional(*process);
    process->provisional.reset();
  }
}

// Writes a provisional capture, and returns whether the process has one afterwards.
bool Collector::write_provisionally(Process& process, const Failure& failure) {
  process.provisional.emplace();
  auto folders = provisional_folders_.lock();
  if (!folders) provisional_folders_ = folders = std::make_shared<ProvisionalFolders>(folder_);
  const uint64_t first_position = process.journal->header().first_position;
  std::vector<std::string> warnings;
  const auto written = write_file(process, failure, /*live=*/nullptr, warnings);
  if (!written) return false;
  auto capture = std::make_unique<ProvisionalCapture>(
      written->path, failure.pending_error ? failure.pending_error->id : 0, std::move(folders));
  // A process that has woken up meanwhile may have reused the segments of its latest events.
  if (!failure.pending_error && process.journal->header().first_position != first_position) {
    process.provisional.reset();
    return false;
  }
  process.provisional = std::move(capture);
  return true;
}

void Collector::keep_provisional(Process& process) {
  ProvisionalCapture& capture = **process.provisional;
  capture.keep();
  process.hang_capture = {collection_.captures.emplace_back(capture.path()),
                          capture.pending_error()};
  process.provisional.reset();
  has_unreported_cause_ = true;
}

// A helper process, such as a pool's worker, passes its errors on and is idle between tasks.
bool Collector::is_helper(const Process& process) const {
  return process.pid != command_pid_ && !calls_collectives(process) &&
         process.journal->header().steps == 0;
}

// Returns a failure that the process has neither recovered from nor died of.
std::optional<Failure> Collector::find_unresolved_failure(const Process& process) const {
  using journal::State;
  const JournalReader& journal = *process.journal;
  if (process.fault_written) return std::nullopt;
  Failure failure = read_failure(journal, recorder::time_now(), std::nullopt);
  if (failure.state == State::kFailed || failure.state == State::kSignalled) {
    find_pending_error(journal, failure);
    return failure;
  }
  // The job may have called exit while it was handling an op's error.
  failure.pending_error = find_named_error(journal, failure);
  if (failure.pending_error && failure.pending_error->continued) failure.pending_error.reset();
  const bool has_stated_reason = failure.state == State::kClean || !failure.causes.empty();
  const auto error = find_error_in_handling(journal);
  if (!failure.pending_error && (has_stated_reason || is_helper(process) || !error))
    return std::nullopt;
  failure.state = State::kRunning;
  failure.hang = hang_of(process);
  failure.blames_pending_error = true;
  if (!failure.pending_error) {
    failure.pending_error = error;
    failure.later_ending = reported_by(failure);
  }
  return failure;
}

// Called for a process that was asked to stop, was killed, or belongs to a job that has failed.
void Collector::write_unresolved_failure(Process& process) {
  if (process.hang_capture) return;
  std::optional<Failure> failure;
  try {
    failure = find_unresolved_failure(process);
  } catch (const std::exception& error) {
    debug_log("the journal of process {} cannot be read: {}", process.pid, error.what());
  }
  if (!failure) return;
  // If the job did not report the error, only a hang shows that the job has not survived it.
  const bool is_inferred = failure->hang && !failure->later_ending.empty();
  if (is_inferred && failure->hang->idle_seconds * kSecond < kHangAfterError) return;
  debug_log("process {} has failed, and did not end because of that", process.pid);
  const auto path = write(process, *failure, /*live=*/nullptr);
  process.hang_capture = {path.value_or(""),
                          failure->pending_error ? failure->pending_error->id : 0};
}

bool Collector::has_continued_since_signal(const Process& process) const {
  return process.journal->header().steps - process.at_stop->steps > kMostStepsInShutdown ||
         (process.activity.idle_time() == 0 && watched_at_ - stop_signal_at_ > kLongestShutdown);
}

void Collector::watch_for_hang(Process& process, bool is_overdue) {
  if (process.at_stop && has_continued_since_signal(process)) {
    process.at_stop.reset();
    process.hang_capture.reset();
  }
  const int64_t idle_time = process.activity.idle_time();
  if (idle_time < (process.at_stop ? kQuietTime : kHangWithoutSignal)) {
    if (!process.at_stop) process.provisional.reset();
    return;
  }
  if (process.at_stop && is_overdue) write_unresolved_failure(process);
  if (process.hang_capture || process.provisional) return;
  if (const auto failure = find_unresolved_failure(process)) {
    write_provisionally(process, *failure);
  } else if (process.at_stop && process.at_stop->signal != SIGINT && !is_helper(process)) {
    // A scheduler follows its signal with SIGKILL, which may kill `record` before it can write a
    // capture.
    write_provisionally(process, failure_of_idle_process(process));
  }
}

void Collector::watch_for_hangs(int64_t now) {
  const bool is_overdue = stop_signal_at_ != 0 && now - stop_signal_at_ > kTimeToStop;
  const auto attempt = [](Process& process, const auto& work) {
    try {
      work();
    } catch (const std::exception& error) {
      debug_log("process {} gets no capture for its hang: {}", process.pid, error.what());
      process.provisional.emplace();
    }
  };
  for (auto& process : living_) {
    if (!process.journal) continue;
    process.activity.observe(*process.journal, now);
    attempt(process, [&] { watch_for_hang(process, is_overdue); });
  }
  try {
    watch_for_stall();
  } catch (const std::exception& error) {
    debug_log("the job could not be examined for a stall: {}", error.what());
  }
  if (!is_overdue || now - stop_signal_at_ > kLongestShutdown) return;
  // The signal has killed these ranks, but their launcher has not yet ended.
  for (auto& ended : ended_.all()) {
    Process& process = ended.process;
    if (ended.finished || ended.rank.empty() || !process.at_stop ||
        process.at_stop->signal == SIGINT || process.provisional || process.hang_capture) {
      continue;
    }
    attempt(process, [&] {
      write_provisionally(process, read_failure(*process.journal, process.gone, std::nullopt));
    });
  }
  if (std::exchange(has_unreported_cause_, false)) report_new_captures();
}

// `record` may be killed before the job ends, so the diagnosis is printed at once.
void Collector::report_new_captures() {
  std::vector<std::filesystem::path> unreported;
  for (const auto& path : collection_.captures) {
    if (collection_.reported.insert(path).second) unreported.push_back(path);
  }
  if (!unreported.empty()) listeners_.on_survived(unreported, /*is_repeat=*/false);
}

}  // namespace torchrepro::collector
