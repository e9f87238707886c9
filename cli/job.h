#pragma once

#include <csignal>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace torchrepro::cli {

// The user's command, run as a child process of `record`, which uses this on its main thread. While
// this object exists, signals sent to `record` are blocked, and `handle_signal` forwards them to
// the child.
class Job {
 public:
  // Throws std::system_error if the command cannot be started.
  Job(const std::vector<std::string>& command, const std::map<std::string, std::string>& variables);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  [[nodiscard]] int pid() const { return pid_; }

  // Readable when `handle_signal` has something to do.
  [[nodiscard]] int signals() const { return signals_.get(); }

  // Takes one signal, and returns its number.
  int handle_signal();

  [[nodiscard]] std::optional<int> wait_status() const { return wait_status_; }

 private:
  sigset_t mask_before_{};
  Descriptor signals_;
  int pid_ = 0;
  std::optional<int> wait_status_;
};

}  // namespace torchrepro::cli
