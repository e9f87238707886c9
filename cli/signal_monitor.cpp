#include "cli/signal_monitor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <thread>

#include "recorder/journal/collector_protocol.h"

namespace torchrepro::cli {
namespace {

constexpr const char* kName = "signal-monitor";
constexpr std::chrono::milliseconds kSendersDelay(50);

// Overwrites the memory of this process's arguments, which Linux shows as the command line.
void rename_process(const std::vector<std::string>& command) {
  std::ifstream file("/proc/self/cmdline");
  const std::string old(std::istreambuf_iterator<char>(file), {});
  auto title = fmt::format("{} {}", kName, fmt::join(command, " "));
  title.resize(old.empty() ? 0 : old.size() - 1);
  title.copy(program_invocation_name, title.size());
  ::prctl(PR_SET_NAME, kName);
}

// Responds to each signal number with the process id of the signal's sender, or with -1 if the
// signal is not pending. Exits when `record` has gone.
[[noreturn]] void serve_queries(int socket) {
  for (int other = 0; other < socket; ++other) ::close(other);
  for (int signal = 0; protocol::receive_value(socket, signal);) {
    sigset_t wanted;
    ::sigemptyset(&wanted);
    ::sigaddset(&wanted, signal);
    siginfo_t pending{};
    const timespec at_once{};
    protocol::send_value(socket,
                         ::sigtimedwait(&wanted, &pending, &at_once) > 0 ? pending.si_pid : -1);
  }
  ::_exit(0);
}

}  // namespace

SignalMonitor::SignalMonitor(const std::vector<std::string>& command) {
  std::array<int, 2> ends{};
  checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()),
          "cannot make a socket");
  socket_ = Descriptor(ends[0]);
  const Descriptor child_end(ends[1]);
  const timeval timeout{2, 0};
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  pid_ = static_cast<int>(checked(::fork(), "cannot start a process"));
  if (pid_ != 0) return;
  rename_process(command);
  serve_queries(child_end.get());
}

SignalMonitor::~SignalMonitor() {
  ::kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(::waitpid(pid_, nullptr, 0));
}

bool SignalMonitor::query(int signal, int sender) const {
  int found = -1;
  ::recv(socket_.get(), &found, sizeof found,
         MSG_DONTWAIT);  // Discards a response that came too late.
  return protocol::send_value(socket_.get(), signal) &&
         protocol::receive_value(socket_.get(), found) && found == sender;
}

bool SignalMonitor::has_received(int signal, int sender) const {
  if (query(signal, sender)) return true;
  std::this_thread::sleep_for(kSendersDelay);
  return query(signal, sender);
}

}  // namespace torchrepro::cli
