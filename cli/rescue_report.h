#pragma once

#include "recorder/collector/collector.h"

// What `record` and `collect` show of a rescue: its progress, and its result.
namespace torchrepro::cli {

// Returns the rows that say what was rescued and how to resume, or one row that says why nothing
// was.
std::string describe_rescues(std::span<const collector::Collection::Rescue> rescues);

// Returns listeners that draw a progress bar on stderr. A rescue is given up if `count_interrupts`
// grows while the rescue is written.
collector::Collector::RescueListeners show_rescues(std::function<int()> count_interrupts);

}  // namespace torchrepro::cli
