#pragma once

#include <chrono>
#include <optional>

#include "formats/trace.h"
#include "recorder/journal_layout.h"

namespace torchrepro::harvest {

// Adds how the process ended, and marks the op, if any, whose error ended it. The Harvester calls
// it after `assemble`. `wait_status` is known only for the command's own process. `gone` is used as
// the time of the failure if the process did not record one.
void add_ending(Capture& capture, const journal::Header& header, std::optional<int> wait_status,
                std::chrono::system_clock::time_point gone);

}  // namespace torchrepro::harvest
