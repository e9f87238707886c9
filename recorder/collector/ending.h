#pragma once

#include "formats/trace.h"
#include "recorder/collector/failure.h"

namespace torchrepro::collector {

// Adds the facts about how the process ended, and marks the op, if any, whose error ended the
// process. The CaptureWriter calls this function after `assemble`, in the collector's process.
void add_ending(Capture& capture, const Failure& failure);

}  // namespace torchrepro::collector
