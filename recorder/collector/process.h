#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "recorder/collector/activity.h"
#include "recorder/collector/journal_reader.h"
#include "recorder/collector/provisional_capture.h"

namespace torchrepro::collector {

// What the Collector knows of one recorded process. Times are nanoseconds since 1970.
struct Process {
  // The process at the moment when `record` got a signal that asks the job to stop.
  struct AtStop {
    int signal = 0;
    int64_t steps = 0;
    int64_t idle_time = 0;
  };

  // A capture that was written because the process hung, and that stays.
  struct HangCapture {
    std::filesystem::path path;
    uint64_t pending_error = 0;  // The id of the error that it shows, or 0.
  };

  int pid = 0;        // In the collector's pid namespace.
  Descriptor socket;  // Closed once the process has ended, or has closed its own end.
  std::filesystem::file_time_type started = std::filesystem::file_time_type::clock::now();
  std::unique_ptr<JournalReader> journal;
  int64_t joined = 0;
  int64_t gone = 0;
  Activity activity;
  std::optional<int64_t> steps_at_interrupt;
  std::optional<AtStop> at_stop;  // Cleared if the process trains on after the signal.
  std::optional<HangCapture> hang_capture;
  // In case `record` is killed. It is set, but null, if the process had nothing to write.
  std::optional<std::unique_ptr<ProvisionalCapture>> provisional;
  std::optional<int64_t> fault_due;  // When its device fault is written, unless it fails first.
  bool fault_written = false;
  std::optional<int64_t> alarm_due;  // The same for its raised alarms.
};

}  // namespace torchrepro::collector
