#pragma once

#include "recorder/collector/memory/job_history.h"
#include "recorder/collector/memory/job_memory.h"

namespace torchrepro::collector {

// A process that serves the collector's requests, with all that the collector can learn from it.
// Each part is fetched when it is first needed. The process is released by the destructor.
class LiveProcess {
 public:
  enum class State : uint8_t {
    kFailed,   // The process has stopped recording, and ends when it is released.
    kExiting,  // The process waits, and will probably exit when it is released.
    kPaused,   // The process waits after a value that is not finite, and goes on when it is
               // released.
    kRunning,  // Only a thread serves the collector, while the job's own threads go on.
  };

  LiveProcess(int socket, const JournalReader& journal, State state)
      : journal_(journal), state_(state), link_(socket) {}

  [[nodiscard]] State state() const { return state_; }
  ProcessLink& link() { return link_; }

  // These functions throw UnreadableMemory if the process does not respond.
  const DeviceStatus& devices();
  JobMemory& memory();
  JobHistory& history();

  // Notes the op whose kernel must have asserted, by its serial number.
  void note_faulting_op(uint64_t op);

  // Returns the history as it is now. A running process or a busy device may have gone on since
  // `history` was first called.
  JobHistory read_history_again();

 private:
  DeviceStatus ask_devices();

  const JournalReader& journal_;
  State state_;
  ProcessLink link_;
  std::optional<uint64_t> faulting_op_;
  std::optional<DeviceStatus> devices_;
  std::optional<JobMemory> memory_;
  std::optional<JobHistory> history_;
};

}  // namespace torchrepro::collector
