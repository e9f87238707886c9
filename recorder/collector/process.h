#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>

#include "recorder/collector/activity.h"
#include "recorder/collector/causes/stalled_threads.h"
#include "recorder/collector/journal_reader.h"
#include "recorder/collector/memory/live_process.h"
#include "recorder/collector/provisional_capture.h"

namespace torchrepro::collector {

// What the Collector knows about one recorded process. Points in time are nanoseconds since 1970.
struct Process {
  // The state of the process when `record` got a signal that asks the job to stop.
  struct AtStop {
    int signal = 0;
    int64_t steps = 0;
    int64_t idle_time = 0;
  };

  // A capture that was written because the process hung, and that is no longer provisional.
  struct HangCapture {
    std::filesystem::path path;
    uint64_t pending_error = 0;  // The id of the pending error that the capture shows, or 0.
  };

  int pid = 0;         // The pid in the collector's pid namespace.
  Descriptor socket;   // Closed once the process has ended, or has closed its own end.
  Descriptor service;  // The socket of the process's service thread, if the process has one.
  std::filesystem::file_time_type started = std::filesystem::file_time_type::clock::now();
  std::unique_ptr<JournalReader> journal;
  // When the process connected, and when it ended. `gone` is 0 while the process runs.
  int64_t joined = 0;
  int64_t gone = 0;
  Activity activity;
  std::optional<int64_t> steps_at_interrupt;
  std::optional<AtStop> at_stop;  // Cleared if the process keeps training after the signal.
  std::optional<HangCapture> hang_capture;
  // A capture that was written early, in case `record` is killed. The optional holds a null pointer
  // if an attempt wrote nothing, which prevents further attempts.
  std::optional<std::unique_ptr<ProvisionalCapture>> provisional;
  // Where the threads stood in the present pause. Set only if the whole job stands still, and some
  // process stands inside its training loop.
  std::optional<StalledThreads> stalled_threads;
  // When to write the capture of the device fault, unless the process fails first.
  std::optional<int64_t> fault_due;
  bool fault_written = false;
  std::optional<int64_t> rescued_at_step;  // The journal's count of steps at the last rescue.
  // When to write the captures that the process has requested, unless the process fails first.
  std::optional<int64_t> request_due;
  // What the pauses have found. The key is the time of the capture request.
  std::map<int64_t, Capture> explained;
  bool ended_in_pause = false;
};

// Returns a way to read a running process through its service thread, or null if it has none.
inline std::unique_ptr<LiveProcess> through_service(const Process& process) {
  if (!process.service) return nullptr;
  return std::make_unique<LiveProcess>(process.service.get(), *process.journal,
                                       LiveProcess::State::kRunning);
}

}  // namespace torchrepro::collector
