#pragma once

#include <optional>

#include "formats/trace.h"
#include "recorder/journal_layout.h"

namespace torchrepro::harvest {

// Adds how the process ended, and marks the op, if any, whose error it died of.
// `wait_status` is known only for the command's own process.
void add_ending(Capture& capture, const journal::Header& header, std::optional<int> wait_status);

}  // namespace torchrepro::harvest
