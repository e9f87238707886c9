#include "cli/job.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>
#include <tuple>

#include "base/debug_log.h"
#include "base/openmp_binding.h"
#include "recorder/journal/collector_protocol.h"

namespace torchrepro::cli {
namespace {

// A user or a scheduler sends one of these signals to end a job.
constexpr int kStopSignals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU};

}  // namespace

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const auto& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& variables) {
  const auto hidden = hidden_openmp_binding();
  std::vector<std::string> entries(hidden.begin(), hidden.end());
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const auto name = text.substr(0, text.find('='));
    // Variables set by an outer `record`, or by our launcher, are not passed on to this job.
    const bool is_internal =
        name.starts_with("TORCHREPRO_") && name != "TORCHREPRO_CACHE" && name != kDebugVariable;
    if (!variables.contains(name) && !is_internal) entries.push_back(text);
  }
  for (const auto& [name, value] : variables) entries.push_back((name + "=").append(value));
  return entries;
}

std::map<std::string, std::string> variables_to_reach(const std::string& socket) {
  std::map<std::string, std::string> variables = {{protocol::kSocketVariable, socket}};
  if (const char* home = std::getenv("TORCHREPRO_HOME")) {
    const char* path = std::getenv("PYTHONPATH");
    variables["PYTHONPATH"] =
        fmt::format("{}/_boot{}{}", home, path != nullptr && *path != '\0' ? ":" : "",
                    path != nullptr ? path : "");
  }
  return variables;
}

Job::Job(const std::vector<std::string>& command,
         const std::map<std::string, std::string>& variables) {
  sigset_t watched;
  ::sigemptyset(&watched);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM,
                           SIGXCPU, SIGPWR, SIGURG, SIGWINCH}) {
    ::sigaddset(&watched, signal);
  }
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) ::sigaddset(&watched, signal);
  std::signal(SIGCHLD, SIG_DFL);  // An ignored SIGCHLD would lose the job's exit status.
  ::sigprocmask(SIG_BLOCK, &watched, &mask_before_);
  signals_ = Descriptor(::signalfd(-1, &watched, SFD_CLOEXEC));
  checked(signals_.get(), "cannot watch for signals");
  monitor_.emplace(command);
  std::array<int, 2> ends{};
  checked(::pipe2(ends.data(), O_CLOEXEC), "cannot make a pipe");
  events_ = Descriptor(ends[0]);
  event_writer_ = Descriptor(ends[1]);

  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &mask_before_);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const auto environment = environment_with(variables);
  const auto spawn = [&](const std::vector<std::string>& words) {
    return ::posix_spawnp(&pid_, words[0].c_str(), nullptr, &attributes, pointers_to(words).data(),
                          pointers_to(environment).data());
  };
  int error = spawn(command);
  // A file with no #! line is run as a shell script, as a shell would run it. A Python script is
  // not, since its lines could do harm as shell commands.
  if (error == ENOEXEC && !command[0].ends_with(".py")) {
    std::vector<std::string> through_shell = {"/bin/sh", "-c", R"(exec "$0" "$@")"};
    through_shell.insert(through_shell.end(), command.begin(), command.end());
    error = spawn(through_shell);
  }
  ::posix_spawnattr_destroy(&attributes);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot run " + command[0]);
  // A file size limit or a closed stderr must make a write fail, and not kill this process.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  forwarder_ = std::thread([this] { forward_signals(); });
}

Job::~Job() {
  forwarder_.join();
  monitor_.reset();
  // Pending signals that were meant for the job are dropped. From here on Ctrl-C ends this process.
  pollfd pending{signals_.get(), POLLIN, 0};
  for (signalfd_siginfo ignored{};
       ::poll(&pending, 1, 0) > 0 && ::read(pending.fd, &ignored, sizeof ignored) > 0;) {
  }
  ::sigprocmask(SIG_SETMASK, &mask_before_, nullptr);
}

// The pipe carries the number of each stop signal, and then 0 for the end of the job.
Job::Event Job::next_event() {
  stop_signal_ = 0;
  checked(TEMP_FAILURE_RETRY(::read(events_.get(), &stop_signal_, sizeof stop_signal_)),
          "cannot watch the job");
  return stop_signal_ != 0 ? Event::kInterrupted : Event::kEnded;
}

void Job::forward_signals() {
  const auto send_event = [&](int signal) {
    std::ignore = ::write(event_writer_.get(), &signal, sizeof signal);
  };
  for (signalfd_siginfo received{};
       TEMP_FAILURE_RETRY(::read(signals_.get(), &received, sizeof received)) > 0;) {
    const auto signal = static_cast<int>(received.ssi_signo);
    if (signal == SIGCHLD) {
      int status = 0;
      if (::waitpid(pid_, &status, WNOHANG) != pid_) continue;
      wait_status_ = status;
      return send_event(0);
    }
    if (signal == SIGINT) ++interrupts_;
    if (std::ranges::count(kStopSignals, signal) > 0) send_event(signal);
    const bool job_has_it = monitor_ &&
                            monitor_->has_received(signal, static_cast<int>(received.ssi_pid)) &&
                            ::getpgid(pid_) == ::getpgrp();
    debug_log("signal {} {}", signal,
              job_has_it ? "has reached the job by itself" : "is forwarded");
    if (!job_has_it) ::kill(pid_, signal);
  }
}

}  // namespace torchrepro::cli
