#pragma once

#include <atomic>
#include <csignal>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/file.h"
#include "cli/signal_monitor.h"

namespace torchrepro::cli {

// Runs the user's command as a child process of `record`. While this object exists, signals to
// `record` are blocked, and a separate thread forwards each signal that the job has not received
// itself. So a signal reaches the job at once, even while the main thread writes a capture.
class Job {
 public:
  // kInterrupted means that a signal asked the job to stop, such as SIGINT or SIGTERM.
  enum class Event : char { kInterrupted, kEnded };

  // Throws std::system_error if the command cannot be started.
  Job(const std::vector<std::string>& command, const std::map<std::string, std::string>& variables);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  [[nodiscard]] int pid() const { return pid_; }

  // Returns a descriptor that is readable when `next_event` would not block.
  [[nodiscard]] int events() const { return events_.get(); }
  Event next_event();

  // The result is valid after Event::kInterrupted.
  [[nodiscard]] int stop_signal() const { return stop_signal_; }

  // Returns how many times `record` has got SIGINT. Unlike an event, the count is always current.
  [[nodiscard]] int interrupts() const { return interrupts_; }

  // The result is valid after Event::kEnded.
  [[nodiscard]] int wait_status() const { return wait_status_; }

 private:
  void forward_signals();

  sigset_t mask_before_{};
  Descriptor signals_;
  Descriptor events_;
  Descriptor event_writer_;
  std::optional<SignalMonitor> monitor_;
  int pid_ = 0;
  int stop_signal_ = 0;
  std::atomic<int> interrupts_ = 0;
  std::atomic<int> wait_status_ = 0;
  std::thread forwarder_;
};

// Returns the environment variables that make the job's Python processes load torchrepro and
// connect to this socket.
std::map<std::string, std::string> variables_to_reach(const std::string& socket);

// Returns the job's whole environment: the user's original environment, plus these variables.
std::vector<std::string> environment_with(const std::map<std::string, std::string>& variables);

// Returns the null-terminated list that exec takes. The list points into `words`.
std::vector<char*> pointers_to(const std::vector<std::string>& words);

}  // namespace torchrepro::cli
