#pragma once

#include <optional>

#include "analysis/replay.h"
#include "minimizer/search.h"

namespace torchrepro::minimizer {

// These ops, standing alone: a replay at this depth gives them whatever the other ops had made
// for them, as snapshots of their arguments. What it does not know becomes zeros.
// Nothing if the replay does not get that far.
std::optional<Capture> cut_out(const Capture& capture, const Subset& ops,
                               const ReplayOptions& options, Depth depth);

}  // namespace torchrepro::minimizer
