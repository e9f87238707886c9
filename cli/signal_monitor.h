#pragma once

#include <csignal>
#include <string>
#include <vector>

#include "base/file.h"

namespace torchrepro::cli {

// Finds out whether a signal that `record` received was sent to the job too, in which case it must
// not be forwarded. `record` cannot see that by itself. So it keeps an idle child in its process
// group, and asks whether that child received the signal as well.
class SignalMonitor {
 public:
  // The caller must have blocked the signals to monitor. The child copies the job's command line,
  // so that `pkill -f` matches the child exactly when it matches the job. Throws std::system_error.
  explicit SignalMonitor(const std::vector<std::string>& command);
  SignalMonitor(const SignalMonitor&) = delete;
  SignalMonitor& operator=(const SignalMonitor&) = delete;
  ~SignalMonitor();

  // Returns whether the child has received this signal from this sender. It waits a moment before
  // it returns false, since a sender may signal one process after another.
  [[nodiscard]] bool has_received(int signal, int sender) const;

 private:
  [[nodiscard]] bool query(int signal, int sender) const;

  Descriptor socket_;
  int pid_ = 0;
};

}  // namespace torchrepro::cli
