#pragma once

#include "formats/trace.h"

namespace torchrepro::harvest {

// Adds what a bug report says of the machine, which the harvester shares with the job.
void add_machine_facts(Capture& capture);

}  // namespace torchrepro::harvest
