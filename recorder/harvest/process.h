#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "recorder/harvest/journal_reader.h"

namespace torchrepro::harvest {

// What the Harvester knows of one recorded process. Times are nanoseconds since 1970.
struct Process {
  int pid = 0;
  Descriptor socket;  // Closed once the process has ended, or has closed its own end.
  std::filesystem::file_time_type started = std::filesystem::file_time_type::clock::now();
  std::unique_ptr<JournalReader> journal;
  int64_t joined = 0;
  int64_t gone = 0;
  std::optional<int64_t> steps_at_interrupt;
  std::optional<int64_t> fault_due;  // When its device fault is written, unless it fails first.
  bool fault_written = false;
  std::optional<int64_t> alarm_due;  // The same for its raised alarms.
};

}  // namespace torchrepro::harvest
