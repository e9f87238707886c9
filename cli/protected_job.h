#pragma once

#include <csignal>
#include <map>
#include <string>
#include <vector>

#include "base/file.h"

namespace torchrepro::cli {

// The user's command, run for `scan` under a supervisor (base/sandbox/supervisor.h), so that it
// cannot change a file. Its stdout goes to stderr. While this object exists, the signals that would
// end this process are blocked. If this process is killed all the same, the supervisor still cleans
// up.
class ProtectedJob {
 public:
  struct Ending {
    std::string exit;         // "the command exited with 1"
    std::string stop_reason;  // A sentence, if the job had to be stopped or could not be protected.
  };

  // Call it while this process has one thread.
  ProtectedJob(const std::vector<std::string>& command,
               const std::map<std::string, std::string>& variables);
  ProtectedJob(const ProtectedJob&) = delete;
  ProtectedJob& operator=(const ProtectedJob&) = delete;
  ~ProtectedJob();

  // Readable once the command has ended.
  [[nodiscard]] int ended() const { return report_.get(); }
  // Readable once this process has been told to stop, as by Ctrl-C.
  [[nodiscard]] int interrupted() const { return signals_.get(); }

  // Stops a process of the job for good. It does nothing if the id is no longer of the job.
  void pause(int process) const;

  // Kills all of the job's processes, and returns when their files are gone. Throws InputError if
  // the command could not be started.
  Ending finish();

 private:
  void end_supervisor();

  std::vector<std::string> command_;
  sigset_t mask_before_{};
  Descriptor signals_;
  Descriptor report_;
  int supervisor_ = 0;
};

}  // namespace torchrepro::cli
