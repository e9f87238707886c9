#pragma once

#include "formats/trace.h"
#include "recorder/collector/failure.h"

namespace torchrepro::collector {

// Adds how the process ended, and marks the op, if any, whose error ended it. The Collector calls
// it after `assemble`.
void add_ending(Capture& capture, const Failure& failure);

}  // namespace torchrepro::collector
