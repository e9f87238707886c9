#pragma once

#include "formats/attachments.h"
#include "replayer/replay.h"

namespace torchrepro {

// Orders captures so that the first is the failure that the others of its job followed from. Of
// several jobs, the latest comes first. Where ranks share a NaN, it replays to see which made it.
void put_first_failure_first(std::vector<NamedCapture>& captures, const ReplayOptions& options);

}  // namespace torchrepro
