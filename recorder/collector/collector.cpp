#include "recorder/collector/collector.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "base/debug_log.h"
#include "formats/facts.h"
#include "recorder/collector/capture_requests.h"
#include "recorder/journal/exit_handlers.h"
#include "recorder/journal/journal_file.h"

namespace torchrepro::collector {
namespace {

namespace fs = std::filesystem;
using journal::PendingError;
using journal::State;
using recorder::time_now;

constexpr int kPollMilliseconds = 100;

// The interval at which the journals are observed while nothing else happens.
constexpr int kWatchMilliseconds = 250;

Facts facts_of_run(const std::string& run, const std::string& command) {
  if (command.empty()) return {};
  return {{std::string(facts::kRun), run}, {std::string(facts::kCommand), command}};
}

// Returns false for a process that is exiting, which frees its memory before it closes its
// descriptors.
bool has_memory(int pid) {
  int64_t pages = 0;
  return std::ifstream(fmt::format("/proc/{}/statm", pid)) >> pages && pages > 0;
}

bool is_saving_step(const Process& process) {
  return process.journal && process.journal->header().step_saving.is_under_way;
}

bool is_readable(int descriptor) {
  pollfd watch{descriptor, POLLIN, 0};
  return ::poll(&watch, 1, 0) > 0;
}

}  // namespace

void allow_more_descriptors() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

Collector::Collector(const fs::path& folder, const std::string& command, Listeners listeners)
    : listeners_(std::move(listeners)),
      folder_(folder),
      socket_name_(protocol::random_name()),
      listener_(protocol::listen(socket_name_)),
      writer_(folder, facts_of_run(socket_name_, command), listeners_.analyses,
              *listeners_.progress) {}

void Collector::serve_until(int command_pid, int readable) {
  command_pid_ = command_pid;
  while (serve(readable, /*may_wait=*/true)) {
  }
}

bool Collector::serve_only(protocol::Peer peer) {
  add(std::move(peer));
  while (!living_.empty()) serve(-1, /*may_wait=*/true);
  return has_waiting_process_;
}

// Handles one round of events. Returns false if `readable` can be read, or if nothing has happened
// and `may_wait` is false.
bool Collector::serve(int readable, bool may_wait) {
  std::vector<pollfd> watched = {{readable, POLLIN, 0}, {listener_.get(), POLLIN, 0}};
  int timeout = command_pid_ != 0 ? kWatchMilliseconds : -1;
  for (const auto& process : living_) {
    watched.push_back({process.socket.get(), POLLIN, 0});
    if (!process.socket || process.fault_due || process.request_due || is_saving_step(process))
      timeout = kPollMilliseconds;
  }
  const auto ready =
      TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), may_wait ? timeout : 0));
  if (checked(ready, "cannot wait for the job") == 0 && !may_wait) return false;
  if (watched[0].revents != 0) return false;

  // All disconnections are timed first, because writing one process's capture would delay the rest.
  const int64_t now = time_now();
  auto watch = watched.begin() + 2;
  for (auto& process : living_) {
    if ((watch++->revents & POLLHUP) != 0) process.gone = now;
  }
  accept_new_processes();
  show_saving_of_steps();
  for (auto& process : living_) {
    if (process.socket && is_readable(process.socket.get())) receive_from(process);
    if (process.journal) poll_process(process);
  }
  std::erase_if(living_, [](const Process& one) { return !one.socket && !one.journal; });
  if (may_wait && command_pid_ != 0 && std::abs(now - watched_at_) > kSecond / 10) {
    watched_at_ = now;
    watch_for_hangs(now);
    if (divides_memory_) publish_sharing_processes();
  }
  report_rescues_of_reported_captures();
  return true;
}

void Collector::add(protocol::Peer peer) {
  living_.push_back({.pid = peer.pid, .socket = std::move(peer.socket), .joined = time_now()});
}

// Some sandboxes report a wrong pid for the peer of a socket, so the pid in the journal is
// preferred. The journal's pid is meaningless here if the process runs in another pid namespace.
void Collector::take_journal(Process& process, Descriptor file) {
  process.journal = std::make_unique<JournalReader>(std::move(file));
  const auto& header = process.journal->header();
  if (header.magic == journal::kMagic && header.pid_namespace == recorder::own_pid_namespace())
    process.pid = header.pid;
  // A process that has called exec has left its old journal behind.
  for (auto& earlier : living_) {
    if (&earlier != &process && earlier.pid == process.pid && !earlier.socket)
      earlier.journal = nullptr;
  }
  ++collection_.recorded_processes;
  debug_log("process {} has sent its journal", process.pid);
}

// Writes into each journal how many processes share the machine's memory. Helper processes are not
// counted, because there may be dozens and their journals stay small.
void Collector::publish_sharing_processes() {
  const auto count = std::ranges::count_if(living_, [](const Process& process) {
    return process.journal &&
           (process.journal->header().group_count > 0 || process.journal->header().steps > 0);
  });
  for (const auto& process : living_) {
    try {
      if (process.journal && count > 1) process.journal->set_sharing_processes(count);
    } catch (const std::system_error& error) {
      debug_log("process {} keeps its share of memory: {}", process.pid, error.what());
    }
  }
}

// Accepts new processes and takes their journals at once, because the capture of another process's
// failure may need those journals.
void Collector::accept_new_processes() {
  while (auto peer = protocol::accept(listener_.get())) add(std::move(*peer));
  for (auto& process : living_) {
    if (!process.journal && process.socket && is_readable(process.socket.get()))
      receive_from(process);
  }
}

// Handles one message, and closes the socket once the process will send no more.
void Collector::receive_from(Process& process) {
  using enum protocol::Message;
  const int socket = process.socket.get();
  auto message = kNotRecording;
  Descriptor attached;
  if (!protocol::receive(socket, message, attached)) {
    process.socket = {};
  } else if (message == kDeviceFault) {
    process.fault_due = time_now() + kCaptureDelay;
  } else if (message == kCaptureRequest) {
    debug_log("process {} has requested a capture, or has begun to save a step", process.pid);
  } else if (message == kService) {
    process.service = std::move(attached);
  } else if (message == kEnding && process.journal) {
    handle_ending(process);
  } else if (message == kPaused && process.journal) {
    handle_pause(process);
  } else if (message == kJournal) {
    try {
      take_journal(process, std::move(attached));
    } catch (const std::exception& error) {
      note_not_recorded_reason(error.what());
      process.socket = {};
    }
  } else {
    if (message == kNotRecording)
      note_not_recorded_reason(protocol::read_not_recorded_reason(socket));
    if (message == kFailed && process.journal) {
      LiveProcess live(socket, *process.journal, LiveProcess::State::kFailed);
      handle_failure(process, &live);
      has_waiting_process_ = true;
    }
    process.socket = {};
  }
}

// A job may close all its descriptors and keep running. If the socket is closed, the process's
// state is read from its journal.
void Collector::poll_process(Process& process) {
  const auto& header = process.journal->header();
  const State state = header.state;
  if (!process.socket) {
    const bool may_continue =
        state == State::kRunning || (state == State::kFailed && !header.settled);
    if (!may_continue || !has_memory(process.pid)) return handle_exit(process);
    process.gone = 0;
    if (!process.fault_due && !process.fault_written && find_device_fault(*process.journal))
      process.fault_due = time_now() + kCaptureDelay;
  }
  if (process.fault_due && time_now() > *process.fault_due) {
    process.fault_due.reset();
    if (state == State::kRunning) write_fault_of_running(process, /*reports=*/true);
  }
  if (!process.request_due && has_capture_request(process)) {
    // No failure is expected after a step that was asked for.
    const bool is_step = header.capture_requests[journal::Header::kStepRequest].state ==
                         journal::CaptureRequest::State::kRaised;
    process.request_due = time_now() + (is_step ? 0 : kCaptureDelay);
  }
  if (process.request_due && time_now() > *process.request_due && state == State::kRunning)
    report_capture_requests(process);
}

// A job copies a requested step's tensors while it runs that step. The bar is left out for small
// steps, whose time is the job's own.
void Collector::show_saving_of_steps() {
  constexpr int64_t kLeastBytesShown = 128 << 20;
  int64_t saved = 0;
  int64_t expected = 0;
  for (const auto& process : living_) {
    if (!is_saving_step(process)) continue;
    saved += process.journal->header().step_saving.saved_bytes;
    expected += process.journal->header().step_saving.expected_bytes;
  }
  if (std::exchange(step_bytes_shown_, saved) == saved) return;
  if (saved == 0) {
    listeners_.progress->ended();
  } else if (std::max(saved, expected) >= kLeastBytesShown) {
    listeners_.progress->moved("saving the step", saved, expected);
  }
}

void Collector::note_not_recorded_reason(const std::string& reason) {
  if (collection_.not_recorded_reasons.insert(reason).second) listeners_.on_not_recorded(reason);
}

void Collector::note_interrupt() {
  while (serve(-1, /*may_wait=*/false)) {
  }
  interrupted_at_ = time_now();
  for (auto& process : living_) {
    if (process.journal) process.steps_at_interrupt = process.journal->header().steps.load();
  }
}

bool Collector::follows_interrupt(const Process& process) const {
  const auto is_new_failure = [&](const PendingError& error) {
    return error.kind != PendingError::Kind::kOther && !error.continued &&
           error.at > interrupted_at_;
  };
  const int64_t steps = process.journal->header().steps;
  return interrupted_at_ != 0 && process.gone - interrupted_at_ < kLongestShutdown &&
         steps - process.steps_at_interrupt.value_or(process.gone < interrupted_at_ ? steps : 0) <=
             kMostStepsInShutdown &&
         std::ranges::none_of(process.journal->pending_errors(), is_new_failure);
}

void Collector::handle_exit(Process& process) {
  if (process.gone == 0) process.gone = time_now();
  const auto& header = process.journal->header();
  const State state = header.state;
  const bool by_interrupt =
      state == State::kExited && (header.code == 128 + SIGINT || follows_interrupt(process));
  if (state != State::kRunning && state != State::kClean && !by_interrupt)
    return handle_failure(process, /*live=*/nullptr);

  if (has_capture_request(process)) report_capture_requests(process);
  write_survived_fault(process, /*live=*/nullptr, /*reports=*/true);
  // A process that was killed may keep its provisional capture until the job has ended.
  if (state != State::kRunning) process.provisional.reset();
  // A script may kill a process that hangs after its error, and then exit with 0.
  if (process.at_stop || state == State::kRunning) write_unresolved_failure(process);
  if (state == State::kRunning) {
    debug_log(
        "process {} has ended without recording how. It may get a capture if the command fails",
        process.pid);
  } else if (by_interrupt) {
    debug_log("process {} exited with {} after Ctrl-C, and gets no capture", process.pid,
              header.code);
    collection_.interrupted = true;
  } else {
    debug_log("process {} ended its recording with no failure, and gets no capture", process.pid);
  }
  Process ended = std::exchange(process, {});
  const bool is_command = ended.pid == command_pid_;
  try {
    if (!by_interrupt) ended_.add(std::move(ended), is_command);
  } catch (const std::exception& error) {
    debug_log("the journal of that process cannot be read: {}", error.what());
  }
}

Collection Collector::finish(int wait_status) {
  while (serve(-1, /*may_wait=*/false)) {
  }
  listeners_.progress->ended();
  for (auto& process : living_) {
    if (!process.journal) continue;
    // A child of the job may still hold the socket of the command's own process.
    if (process.pid == command_pid_ || (!process.socket && !has_memory(process.pid))) {
      handle_exit(process);
    } else {
      write_capture_requests(process);
      write_fault_of_running(process, /*reports=*/false);
      // A shell may have died of the signal, and left its Python hanging.
      if (process.at_stop || wait_status != 0) write_unresolved_failure(process);
    }
  }
  living_.clear();
  for (auto& ended : ended_.all()) ended.process.provisional.reset();
  const bool by_interrupt = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) == SIGINT
                                                     : WEXITSTATUS(wait_status) == 128 + SIGINT;
  collection_.interrupted |= by_interrupt;
  if (wait_status == 0 || by_interrupt) {
    settle_stall_captures(/*job_failed=*/false);
    return std::move(collection_);
  }
  for (const auto& [process, ended_first] : ended_.choose()) {
    // The capture of a stall says more than that of the kill which has ended the stall.
    const bool has_stall_capture =
        process->stalled_threads && stall_watch_ && stall_watch_->has_reached_limit;
    if (process->fault_written || process->hang_capture || has_stall_capture) continue;
    if (follows_interrupt(*process)) {
      collection_.interrupted = true;
      continue;
    }
    const bool is_command = process->pid == command_pid_;
    Failure failure = read_failure(*process->journal, process->gone,
                                   is_command ? std::optional(wait_status) : std::nullopt);
    failure.was_idle = process->activity.idle_time() >= kSecond;
    find_pending_error(*process->journal, failure);
    failure.ended_first = ended_first;
    write(*process, failure, /*live=*/nullptr);
  }
  settle_stall_captures(/*job_failed=*/true);
  return std::move(collection_);
}

}  // namespace torchrepro::collector
