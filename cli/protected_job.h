#pragma once

#include <csignal>
#include <map>
#include <string>
#include <vector>

#include "base/file.h"

namespace torchrepro::cli {

// Runs the user's command for `scan`, under a supervisor (base/sandbox/supervisor.h) that keeps the
// job from changing any file. The job's stdout goes to stderr. While this object exists, the
// signals that would end this process are blocked. If SIGKILL ends it, the supervisor still cleans
// up.
class ProtectedJob {
 public:
  struct Ending {
    std::string exit;         // "the command exited with 1"
    std::string stop_reason;  // Why the job had to be stopped or could not be protected, or empty.
  };

  // The constructor forks, so this process must have only one thread.
  ProtectedJob(const std::vector<std::string>& command,
               const std::map<std::string, std::string>& variables);
  ProtectedJob(const ProtectedJob&) = delete;
  ProtectedJob& operator=(const ProtectedJob&) = delete;
  ~ProtectedJob();

  // Returns a descriptor that becomes readable when the command has ended.
  [[nodiscard]] int ended() const { return report_.get(); }

  // Returns a descriptor that becomes readable when a signal such as SIGINT asks `scan` to stop.
  [[nodiscard]] int interrupted() const { return signals_.get(); }

  // Suspends one of the job's processes until the job is killed. It does nothing if the process id
  // does not belong to the job.
  void pause(int process) const;

  // Kills all of the job's processes, and returns once their temporary files are removed. Throws
  // InputError if the command could not be started.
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
