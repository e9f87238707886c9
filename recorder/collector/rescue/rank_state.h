#pragma once

#include "recorder/collector/memory/live_process.h"
#include "recorder/collector/rescue/training_state.h"

// Works out which step's state lies in one process's memory, and which of that state is sound. The
// host runs ahead of a device, so the step is the last one whose update the device has completed.
namespace torchrepro::collector {

// Returns the last step that the devices have finished, or null if the history has none.
const JobHistory::Step* last_finished_step(const JobHistory& history);

// The state of one process after one step. A tensor that has changed since has its earlier bytes.
struct RankState {
  LiveProcess* process = nullptr;
  int rank = 0;
  int64_t finished_steps = 0;
  uint64_t moment = 0;  // The last op that belongs to the step.
  TrainingState state;
};

// Asks the process for its state after this step of its history. Parts that are not sound are left
// out, or get a caveat. Throws RescueRefused or UnreadableMemory.
RankState read_rank_state(LiveProcess& process, const journal::Header& header,
                          const JobHistory& history, const JobHistory::Step& step);

// Throws RescueRefused if a process or a device that still runs has changed the state meanwhile.
void require_unchanged(const RankState& rank);

}  // namespace torchrepro::collector
