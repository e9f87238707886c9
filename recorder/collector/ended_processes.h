#pragma once

#include <list>

#include "recorder/collector/failure.h"
#include "recorder/collector/process.h"

namespace torchrepro::collector {

// Remembers the processes that were killed or finished without reporting a failure, and chooses
// which of them get a capture. Healthy jobs kill their helper processes too, so these processes
// matter only if the job later fails. Each journal takes memory, so only the processes that are
// most likely to matter are kept. Only the Collector uses this class.
class EndedProcesses {
 public:
  struct Ended {
    Process process;
    std::string rank;
    std::string world_size;
    std::string master_port;
    bool finished = false;
    bool is_command = false;
    int64_t bytes = 0;
  };

  struct Chosen {
    Process* process;
    bool ended_first = false;
  };

  // `is_command` is true for the process that `record` started, which is always kept.
  void add(Process process, bool is_command);
  [[nodiscard]] std::list<Ended>& all() { return ended_; }

  // Call this function for each process that fails. `capture` is null if the process gets no
  // capture.
  void note_failure(const Process& process, const Failure& failure, const Capture* capture);

  // Returns the processes that get a capture. Call this function once the command has failed.
  std::vector<Chosen> choose();

 private:
  struct FailedProcess {
    int64_t at;
    int64_t joined;
    bool is_secondary;  // The process failed only because a child or a peer had ended.
    bool raised;        // The process died of an exception.
    bool has_cause;     // The process's capture explains the failure of the job.
    std::vector<Collective> collectives;
    bool trained;
  };

  void evict();
  [[nodiscard]] bool ended_first(const Ended& ended) const;
  [[nodiscard]] bool left_others_waiting(const Ended& ended) const;
  std::vector<Ended*> suspects();

  std::list<Ended> ended_;  // Sorted by the time at which the processes ended.
  std::vector<FailedProcess> failures_;
};

}  // namespace torchrepro::collector
