#pragma once

#include <optional>

#include "replayer/analysis/replay.h"
#include "replayer/python_runner/reduce_subset.h"

// Cuts ops out of a capture, for the trials of compiled code and for the minimizer. The caller
// forks, so it must have one thread and must not have used a device.
namespace torchrepro::python_runner {

// Returns a case: a capture that holds only these ops, and snapshots of the inputs that the other
// ops computed. A child process replays the original at `depth` to get those inputs. Unknown bytes
// become zeros, or seeded placeholder values at Depth::kEverything. Returns nullopt if the replay
// does not reach the last op.
std::optional<Capture> cut_out(const Capture& capture, const Subset& ops,
                               const ReplayOptions& options, Depth depth);

}  // namespace torchrepro::python_runner
