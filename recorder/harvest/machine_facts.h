#pragma once

#include "formats/trace.h"

namespace torchrepro::harvest {

// Adds the facts about the machine that a bug report lists. The Harvester reads them in its own
// process, which runs on the same machine as the job.
void add_machine_facts(Capture& capture);

}  // namespace torchrepro::harvest
