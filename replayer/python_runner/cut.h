#pragma once

#include <optional>

#include "replayer/analysis/replay.h"
#include "replayer/python_runner/reduce_subset.h"

namespace torchrepro::python_runner {

// Makes a capture of only these ops, for `drop_ops` and `starting_case`. A child process replays
// the original at this depth, and stores the inputs that the other ops computed as snapshots.
// Unknown bytes become zeros, or seeded stand-ins at Depth::kEverything. Nothing if the replay does
// not get that far.
std::optional<Capture> cut_out(const Capture& capture, const Subset& ops,
                               const ReplayOptions& options, Depth depth);

}  // namespace torchrepro::python_runner
