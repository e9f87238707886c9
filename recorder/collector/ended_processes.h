#pragma once

#include <list>

#include "recorder/collector/failure.h"
#include "recorder/collector/process.h"

namespace torchrepro::collector {

// The processes that have ended with no failure of their own to tell: they were killed, or they
// finished. Healthy jobs stop their helpers too, so these matter only if the job goes on to fail.
// Each keeps its journal in memory, so only those likeliest to matter stay.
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

  // `is_command` for the command's own process, which always stays.
  void add(Process process, bool is_command);
  [[nodiscard]] std::list<Ended>& all() { return ended_; }

  // Call for each process that fails. `capture` is null if it gets none.
  void note_failure(const Process& process, const Failure& failure, const Capture* capture);

  // Once the command has failed: those that get a capture.
  std::vector<Chosen> choose();

 private:
  struct Noted {
    int64_t at;
    int64_t joined;
    bool followed;   // It only passed on the end of a child or of a peer.
    bool raised;     // It died of an exception.
    bool has_cause;  // Its capture explains the failure of the job.
    std::vector<Collective> collectives;
    bool trained;
  };

  void evict();
  [[nodiscard]] bool ended_first(const Ended& ended) const;
  [[nodiscard]] bool left_others_waiting(const Ended& ended) const;
  std::vector<Ended*> suspects();

  std::list<Ended> ended_;  // In the order in which they ended.
  std::vector<Noted> failures_;
};

}  // namespace torchrepro::collector
