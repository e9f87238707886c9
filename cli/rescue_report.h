#pragma once

#include "recorder/collector/collector.h"

// What `record` and `collect` say about the result of a rescue.
namespace torchrepro::cli {

// Returns the rows that say what was rescued and how to resume, or one row that says why nothing
// was.
std::string describe_rescues(std::span<const collector::Collection::Rescue> rescues);

// Prints those rows on stderr.
void report_rescues(std::span<const collector::Collection::Rescue> rescues);

}  // namespace torchrepro::cli
