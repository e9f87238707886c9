#pragma once

#include <csignal>
#include <string>
#include <vector>

#include "base/file.h"

namespace torchrepro::cli {

// Tells a signal that was sent to `record` alone from one that the job has received too, which
// must not be forwarded. The two look the same to `record`, so an idle child in the same process
// group is asked whether it got the signal as well.
class SignalMonitor {
 public:
  // The signals of interest must be blocked. The child takes on the job's command line, so that
  // `pkill -f` finds either both or neither. Throws std::system_error.
  explicit SignalMonitor(const std::vector<std::string>& command);
  SignalMonitor(const SignalMonitor&) = delete;
  SignalMonitor& operator=(const SignalMonitor&) = delete;
  ~SignalMonitor();

  // It waits a moment before it says no, since a sender reaches one process after another.
  [[nodiscard]] bool has_received(int signal, int sender) const;

 private:
  [[nodiscard]] bool ask(int signal, int sender) const;

  Descriptor socket_;
  int pid_ = 0;
};

}  // namespace torchrepro::cli
