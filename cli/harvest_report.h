#pragma once

#include <string>

#include "recorder/harvest/harvester.h"

namespace torchrepro::cli {

// The text that `record` and `harvest` give the user once a job has ended: each failure's
// diagnosis, and what could not be written. It replays the captures in child processes. Of the
// ranks of a distributed job, only the first to fail is diagnosed in full.
std::string describe_harvest(const harvest::Harvest& harvest);

}  // namespace torchrepro::cli
