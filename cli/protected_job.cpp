#include "cli/protected_job.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <fstream>
#include <tuple>

#include "base/error.h"
#include "base/sandbox/supervisor.h"
#include "base/signals.h"
#include "cli/job.h"
#include "cli/start_error.h"

namespace torchrepro::cli {
namespace {

// The supervisor sends this when it ends, or the forked child does if exec fails. It is smaller
// than PIPE_BUF, so one write sends all of it.
struct SupervisorReport {
  int start_error = 0;
  int wait_status = 0;
  std::array<char, PIPE_BUF / 2> stop_reason{};
};

void send_report(int pipe, const SupervisorReport& report) {
  std::ignore = ::write(pipe, &report, sizeof report);
}

[[noreturn]] void run_supervisor(const std::vector<std::string>& command,
                                 const std::vector<std::string>& environment,
                                 const sigset_t& job_mask, int pipe) {
  const auto start_command = [&] {
    ::sigprocmask(SIG_SETMASK, &job_mask, nullptr);
    ::execvpe(command[0].c_str(), pointers_to(command).data(), pointers_to(environment).data());
    send_report(pipe, {.start_error = errno});
  };
  SupervisorReport report;
  std::string reason;
  try {
    ::dup2(STDERR_FILENO, STDOUT_FILENO);  // The job's output must not mix with the findings.
    const auto end = sandbox::supervise(start_command);
    report.wait_status = end.wait_status;
    if (!end.stop_reason.empty()) reason = "the job was stopped, since " + end.stop_reason;
  } catch (const std::exception& error) {
    reason = error.what();
  }
  reason.copy(report.stop_reason.data(), report.stop_reason.size() - 1);
  send_report(pipe, report);
  ::_exit(0);
}

std::string describe_wait_status(int status) {
  return WIFSIGNALED(status) ? "the command died of " + signal_name(WTERMSIG(status))
                             : fmt::format("the command exited with {}", WEXITSTATUS(status));
}

}  // namespace

ProtectedJob::ProtectedJob(const std::vector<std::string>& command,
                           const std::map<std::string, std::string>& variables)
    : command_(command) {
  const auto environment = environment_with(variables);
  sigset_t watched;
  ::sigemptyset(&watched);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
    // An ignored signal stays ignored, so that a scan under nohup continues.
    struct sigaction action{};
    ::sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) ::sigaddset(&watched, signal);
  }
  std::signal(SIGCHLD, SIG_DFL);  // No child can be waited for while SIGCHLD is ignored.
  ::sigprocmask(SIG_BLOCK, &watched, &mask_before_);
  signals_ = Descriptor(::signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK));
  checked(signals_.get(), "cannot watch for signals");
  std::array<int, 2> ends{};
  checked(::pipe2(ends.data(), O_CLOEXEC), "cannot make a pipe");
  report_ = Descriptor(ends[0]);
  const Descriptor writer(ends[1]);
  supervisor_ = static_cast<int>(checked(::fork(), "cannot start a process"));
  if (supervisor_ == 0) run_supervisor(command, environment, mask_before_, writer.get());
  std::signal(SIGPIPE, SIG_IGN);  // A closed stderr must not lose the findings.
}

ProtectedJob::~ProtectedJob() {
  end_supervisor();
  // Pending signals are dropped. From here on Ctrl-C ends this process.
  for (signalfd_siginfo ignored{}; ::read(signals_.get(), &ignored, sizeof ignored) > 0;) {
  }
  ::sigprocmask(SIG_SETMASK, &mask_before_, nullptr);
}

void ProtectedJob::pause(int process) const {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  for (std::string line; std::getline(status, line);) {
    if (line == fmt::format("TracerPid:\t{}", supervisor_)) ::kill(process, SIGSTOP);
  }
}

void ProtectedJob::end_supervisor() {
  if (supervisor_ == 0) return;
  ::kill(supervisor_, SIGTERM);
  TEMP_FAILURE_RETRY(::waitpid(supervisor_, nullptr, 0));
  supervisor_ = 0;
}

ProtectedJob::Ending ProtectedJob::finish() {
  end_supervisor();
  SupervisorReport report;
  if (TEMP_FAILURE_RETRY(::read(report_.get(), &report, sizeof report)) != sizeof report)
    return {.stop_reason = "the process that supervised the job was killed"};
  if (report.start_error != 0) throw InputError(describe_start_error(command_, report.start_error));
  return {describe_wait_status(report.wait_status), report.stop_reason.data()};
}

}  // namespace torchrepro::cli
