#include "recorder/harvest/harvester.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "base/debug_log.h"
#include "formats/facts.h"
#include "recorder/exit_handlers.h"
#include "recorder/harvest/alarms.h"

namespace torchrepro::harvest {
namespace {

namespace fs = std::filesystem;
using journal::KeptError;
using journal::State;
using recorder::time_now;

constexpr int64_t kSecond = 1'000'000'000;

// Most device faults end their process within this time, and are then written with its traceback.
// So does a NaN that the job looks for itself, and other ranks have met theirs by then.
constexpr int64_t kFaultGrace = kSecond;

// A job that goes on for longer after Ctrl-C has taken it for something else, such as "save now".
constexpr int64_t kLongestShutdown = 60 * kSecond;
constexpr int64_t kMostStepsInShutdown = 1;

constexpr int kPollMilliseconds = 100;

Facts facts_of_run(const std::string& run, const std::string& command) {
  if (command.empty()) return {};
  return {{std::string(facts::kRun), run}, {std::string(facts::kCommand), command}};
}

// A process that ends gives up its memory before its descriptors.
bool has_memory(int pid) {
  int64_t pages = 0;
  return std::ifstream(fmt::format("/proc/{}/statm", pid)) >> pages && pages > 0;
}

bool is_raised(const journal::Alarm& alarm) {
  return alarm.state == journal::Alarm::State::kRaised;
}

bool has_alarm(const Process& process) {
  return process.journal && std::ranges::any_of(process.journal->header().alarms, is_raised);
}

bool is_readable(int descriptor) {
  pollfd watch{descriptor, POLLIN, 0};
  return ::poll(&watch, 1, 0) > 0;
}

}  // namespace

Harvester::Harvester(const fs::path& folder, const std::string& command, Listeners listeners)
    : listeners_(std::move(listeners)),
      socket_name_(handover::random_name()),
      listener_(handover::listen(socket_name_)),
      writer_(folder, facts_of_run(socket_name_, command), listeners_.find_fault) {}

void Harvester::serve_until(int command_pid, int readable) {
  command_pid_ = command_pid;
  while (serve(readable, /*may_wait=*/true)) {
  }
}

bool Harvester::serve_only(handover::Peer peer) {
  add(std::move(peer));
  while (!living_.empty()) serve(-1, /*may_wait=*/true);
  return has_answered_;
}

// Returns false if `readable` can be read, or if nothing has happened and it may not wait.
bool Harvester::serve(int readable, bool may_wait) {
  std::vector<pollfd> watched = {{readable, POLLIN, 0}, {listener_.get(), POLLIN, 0}};
  int timeout = -1;
  for (const auto& process : living_) {
    watched.push_back({process.socket.get(), POLLIN, 0});
    if (!process.socket || process.fault_due || process.alarm_due) timeout = kPollMilliseconds;
  }
  const auto ready =
      TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), may_wait ? timeout : 0));
  if (checked(ready, "cannot wait for the job") == 0 && !may_wait) return false;
  if (watched[0].revents != 0) return false;

  // The times come first, since writing one process's capture would delay the others'.
  const int64_t now = time_now();
  auto watch = watched.begin() + 2;
  for (auto& process : living_) {
    if ((watch++->revents & POLLHUP) != 0) process.gone = now;
  }
  accept_newcomers();
  for (auto& process : living_) {
    if (process.socket && is_readable(process.socket.get())) receive_from(process);
    if (process.journal) look_at(process);
  }
  std::erase_if(living_, [](const Process& one) { return !one.socket && !one.journal; });
  return true;
}

void Harvester::add(handover::Peer peer) {
  // A process that has replaced its program has left its old journal behind.
  for (auto& earlier : living_) {
    if (earlier.pid == peer.pid && !earlier.socket) earlier.journal = nullptr;
  }
  living_.push_back({.pid = peer.pid, .socket = std::move(peer.socket), .joined = time_now()});
}

// Their journals are taken at once, since the failure of another process may need them.
void Harvester::accept_newcomers() {
  while (auto peer = handover::accept(listener_.get())) add(std::move(*peer));
  for (auto& process : living_) {
    if (!process.journal && process.socket && is_readable(process.socket.get()))
      receive_from(process);
  }
}

// Closes the socket once the process will send no more.
void Harvester::receive_from(Process& process) {
  using enum handover::Message;
  const int socket = process.socket.get();
  auto message = kNotRecording;
  Descriptor attached;
  if (!handover::receive(socket, message, attached)) {
    process.socket = {};
  } else if (message == kDeviceFault) {
    process.fault_due = time_now() + kFaultGrace;
  } else if (message == kAlarm) {
    debug_log("process {} has met a value that is not finite, or saved a step", process.pid);
  } else if (message == kJournal) {
    try {
      process.journal = std::make_unique<JournalReader>(std::move(attached));
      ++harvest_.recorded_processes;
      debug_log("process {} has handed over its journal", process.pid);
    } catch (const std::exception& error) {
      note_refusal(error.what());
      process.socket = {};
    }
  } else {
    if (message == kNotRecording) note_refusal(handover::read_refusal(socket));
    if (message == kFailed && process.journal) {
      handle_failure(process, /*waits=*/true);
      handover::send_value(socket, handover::Request{});
      has_answered_ = true;
    }
    process.socket = {};
  }
}

// A job may close all its descriptors and go on, so without its socket only its journal tells.
void Harvester::look_at(Process& process) {
  const auto& header = process.journal->header();
  const State state = header.state;
  if (!process.socket) {
    const bool may_go_on = state == State::kRunning || (state == State::kFailed && !header.settled);
    if (!may_go_on || !has_memory(process.pid)) return handle_exit(process);
    process.gone = 0;
    if (!process.fault_due && !process.fault_written && find_device_fault(*process.journal))
      process.fault_due = time_now() + kFaultGrace;
  }
  if (process.fault_due && time_now() > *process.fault_due) {
    process.fault_due.reset();
    if (state == State::kRunning) write_survived_fault(process, /*tells=*/true);
  }
  if (!process.alarm_due && has_alarm(process)) process.alarm_due = time_now() + kFaultGrace;
  if (process.alarm_due && time_now() > *process.alarm_due && state == State::kRunning)
    tell_alarms(process);
}

void Harvester::note_refusal(const std::string& reason) {
  if (harvest_.refusals.insert(reason).second) listeners_.on_refusal(reason);
}

void Harvester::note_interrupt() {
  while (serve(-1, /*may_wait=*/false)) {
  }
  interrupted_at_ = time_now();
  for (auto& process : living_) {
    if (process.journal) process.steps_at_interrupt = process.journal->header().steps.load();
  }
}

bool Harvester::follows_interrupt(const Process& process) const {
  const auto is_new_failure = [&](const KeptError& error) {
    return error.kind != KeptError::Kind::kOther && !error.went_on && error.at > interrupted_at_;
  };
  const int64_t steps = process.journal->header().steps;
  return interrupted_at_ != 0 && process.gone - interrupted_at_ < kLongestShutdown &&
         steps - process.steps_at_interrupt.value_or(process.gone < interrupted_at_ ? steps : 0) <=
             kMostStepsInShutdown &&
         std::ranges::none_of(process.journal->kept_errors(), is_new_failure);
}

void Harvester::handle_exit(Process& process) {
  if (process.gone == 0) process.gone = time_now();
  const auto& header = process.journal->header();
  const State state = header.state;
  const bool by_interrupt =
      state == State::kExited && (header.code == 128 + SIGINT || follows_interrupt(process));
  if (state != State::kRunning && state != State::kClean && !by_interrupt)
    return handle_failure(process, /*waits=*/false);

  if (has_alarm(process)) tell_alarms(process);
  write_survived_fault(process, /*tells=*/true);
  if (state == State::kRunning) {
    debug_log("process {} has gone without saying how. It may get a capture if the command fails",
              process.pid);
  } else if (by_interrupt) {
    debug_log("process {} exited with {} after Ctrl-C, and gets no capture", process.pid,
              header.code);
    harvest_.interrupted = true;
  } else {
    debug_log("process {} ended its recording with no failure, and gets no capture", process.pid);
  }
  Process ended = std::exchange(process, {});
  const bool is_command = ended.pid == command_pid_;
  try {
    if (!by_interrupt) ended_.add(std::move(ended), is_command);
  } catch (const std::exception& error) {
    debug_log("its journal cannot be read: {}", error.what());
  }
}

void Harvester::handle_failure(Process& process, bool waits) {
  try {
    Failure failure = read_failure(*process.journal, time_now(), std::nullopt);
    find_kept_error(*process.journal, failure);
    if (const auto* alarm = alarm_just_before(*process.journal, failure)) {
      failure.alarm = alarm->details;
      failure.kept.reset();
      process.journal->mark_written(*alarm);
    }
    write_alarms(process);
    const bool died_of_fault = failure.state != State::kRunning && failure.kept &&
                               failure.kept->kind == KeptError::Kind::kDeviceFault;
    if (!died_of_fault) write_survived_fault(process, /*tells=*/false);
    const bool has_op_error = failure.kept && failure.kept->kind != KeptError::Kind::kOther;
    const bool is_told =
        failure.state == State::kRunning || (died_of_fault && process.fault_written);
    if (!is_told && (has_op_error || !write_from_worker(failure))) write(process, failure, waits);
  } catch (const std::exception& error) {
    harvest_.write_errors.push_back(
        fmt::format("process {} failed, but left no capture: {}", process.pid, error.what()));
  }
  process.journal = nullptr;
}

// A pool's worker catches the error and lives on, and its parent raises the error again. Returns
// whether this failure is such a parent's.
bool Harvester::write_from_worker(const Failure& failure) {
  if (!failure.device_error.empty() || is_error_of_kind(failure.causes, ErrorKind::kChildFailed))
    return false;
  std::vector<Process*> others;
  for (auto& process : living_) others.push_back(&process);
  for (auto& ended : ended_.all()) others.push_back(&ended.process);
  Process* worker = nullptr;
  std::optional<KeptError> latest;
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
  const bool is_fault = latest->kind == KeptError::Kind::kDeviceFault;
  if (is_fault && std::exchange(worker->fault_written, true)) return true;
  Failure own = is_fault ? survived_fault(*worker->journal, *latest) : failure;
  own.kept = latest;
  own.traceback = failure.traceback;
  own.went_on.clear();
  own.devices_checked = is_fault;
  if (!is_fault) own.memory.clear();
  return write(*worker, own, /*waits=*/false).has_value();
}

void Harvester::write_survived_fault(Process& process, bool tells) {
  const auto fault = find_device_fault(*process.journal);
  if (!fault || std::exchange(process.fault_written, true)) return;
  const auto path = write(process, survived_fault(*process.journal, *fault), /*waits=*/false);
  if (!path || !tells) return;
  harvest_.told.insert(*path);
  listeners_.on_survived({*path}, /*is_repeat=*/false);
}

std::vector<fs::path> Harvester::write_alarms(Process& process) {
  std::vector<fs::path> paths;
  process.alarm_due.reset();
  for (const auto& alarm : process.journal->header().alarms) {
    if (!is_raised(alarm)) continue;
    try {
      const auto written = writer_.write(process, survived_alarm(*process.journal, alarm.details),
                                         /*waits=*/false, harvest_.write_errors);
      if (written && alarm.details.subject == journal::Alarm::Subject::kStep) {
        harvest_.steps.push_back(written->path);
        listeners_.on_step(written->path);
      } else if (written) {
        paths.push_back(harvest_.captures.emplace_back(written->path));
      }
    } catch (const std::exception& error) {
      harvest_.write_errors.push_back(
          fmt::format("process {} went on, and its capture could not be written: {}", process.pid,
                      error.what()));
    }
    process.journal->mark_written(alarm);
  }
  return paths;
}

// A NaN spreads from one rank to all, so those of all processes are told together.
void Harvester::tell_alarms(const Process& first) {
  std::vector<fs::path> paths;
  const auto told_before = told_ranks_;
  bool is_repeat = !told_before.empty();
  for (auto& process : living_) {
    if (!has_alarm(process)) continue;
    const auto& header = process.journal->header();
    if (header.state != State::kRunning && header.state != State::kClean && &process != &first)
      continue;  // It has failed, and its failure may be the alarm's.
    const auto own = write_alarms(process);
    if (own.empty()) continue;
    paths.insert(paths.end(), own.begin(), own.end());
    is_repeat &= header.group_count > 0 && !told_before.contains(process.pid);
    if (header.group_count > 0) told_ranks_.insert(process.pid);
  }
  harvest_.told.insert(paths.begin(), paths.end());
  if (!paths.empty()) listeners_.on_survived(paths, is_repeat);
}

std::optional<fs::path> Harvester::write(const Process& process, const Failure& failure,
                                         bool waits) {
  std::optional<CaptureWriter::Written> written;
  try {
    written = writer_.write(process, failure, waits, harvest_.write_errors);
    if (!written) {
      debug_log("process {} failed before it ran an op, and gets no capture", process.pid);
      ++harvest_.failed_before_any_op;
    }
  } catch (const std::exception& error) {
    harvest_.write_errors.push_back(
        fmt::format("process {} failed, but left no capture: {}", process.pid, error.what()));
  }
  ended_.note_failure(process, failure, written ? &written->capture : nullptr);
  if (!written) return std::nullopt;
  return harvest_.captures.emplace_back(written->path);
}

Harvest Harvester::finish(int wait_status) {
  while (serve(-1, /*may_wait=*/false)) {
  }
  for (auto& process : living_) {
    if (!process.journal) continue;
    // A child of the job may still hold the socket of the command's own process.
    if (process.pid == command_pid_ || (!process.socket && !has_memory(process.pid))) {
      handle_exit(process);
    } else {
      write_alarms(process);
      write_survived_fault(process, /*tells=*/false);
    }
  }
  living_.clear();
  const bool by_interrupt = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) == SIGINT
                                                     : WEXITSTATUS(wait_status) == 128 + SIGINT;
  harvest_.interrupted |= by_interrupt;
  if (wait_status == 0 || by_interrupt) return std::move(harvest_);
  for (const auto& [process, ended_first] : ended_.choose()) {
    if (process->fault_written) continue;
    if (follows_interrupt(*process)) {
      harvest_.interrupted = true;
      continue;
    }
    const bool is_command = process->pid == command_pid_;
    Failure failure = read_failure(*process->journal, process->gone,
                                   is_command ? std::optional(wait_status) : std::nullopt);
    find_kept_error(*process->journal, failure);
    failure.ended_first = ended_first;
    write(*process, failure, /*waits=*/false);
  }
  return std::move(harvest_);
}

}  // namespace torchrepro::harvest
