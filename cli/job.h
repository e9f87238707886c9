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

// The user's command, run as a child process of `record` or `scan`. While this object exists,
// signals sent to `record` are blocked, and a thread of its own forwards those that the job has not
// received too. So a signal does not wait while a capture is written.
class Job {
 public:
  // kInterrupted is for a signal that asks the job to stop, such as SIGINT or SIGTERM.
  enum class Event : char { kInterrupted, kEnded };

  // Throws std::system_error if the command cannot be started.
  Job(const std::vector<std::string>& command, const std::map<std::string, std::string>& variables);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  [[nodiscard]] int pid() const { return pid_; }

  // Readable when `next_event` will not wait.
  [[nodiscard]] int events() const { return events_.get(); }
  Event next_event();

  // Valid after Event::kInterrupted.
  [[nodiscard]] int stop_signal() const { return stop_signal_; }

  // Valid after Event::kEnded.
  [[nodiscard]] int wait_status() const { return wait_status_; }

 private:
  void forward_signals();

  sigset_t mask_before_{};
  Descriptor signals_;
  Descriptor events_;
  Descriptor event_writer_;
  std::optional<SignalMonitor> witness_;
  int pid_ = 0;
  int stop_signal_ = 0;
  std::atomic<int> wait_status_ = 0;
  std::thread forwarder_;
};

// What makes the job's Python processes load our package, and find this socket.
std::map<std::string, std::string> variables_to_reach(const std::string& socket);

// The job's whole environment: the one that the user gave to this program, and these variables.
std::vector<std::string> environment_with(const std::map<std::string, std::string>& variables);

// The list that exec takes. It points into the words.
std::vector<char*> pointers_to(const std::vector<std::string>& words);

}  // namespace torchrepro::cli
