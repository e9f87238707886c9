#pragma once

#include "formats/trace.h"

namespace torchrepro::collector {

// Adds the facts about the machine that a bug report lists. The CaptureWriter calls this function
// in the collector's process, which runs on the same machine as the job.
void add_machine_facts(Capture& capture);

}  // namespace torchrepro::collector
