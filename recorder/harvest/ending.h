#pragma once

#include "formats/trace.h"
#include "recorder/harvest/failure.h"

namespace torchrepro::harvest {

// Adds how the process ended, and marks the op, if any, whose error ended it. The Harvester calls
// it after `assemble`.
void add_ending(Capture& capture, const Failure& failure);

}  // namespace torchrepro::harvest
