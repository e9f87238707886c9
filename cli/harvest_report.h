#pragma once

#include <string>

#include "recorder/harvest/harvester.h"

namespace torchrepro::cli {

// What to tell the user once a job has ended: each failure's diagnosis, and what was lost. Of the
// ranks of a distributed job, only the one that failed first gets more than a mention.
std::string describe_harvest(const harvest::Harvest& harvest);

}  // namespace torchrepro::cli
