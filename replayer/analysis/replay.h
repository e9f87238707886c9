#pragma once

#include "replayer/analysis/outcome.h"
#include "replayer/engine/options.h"

// Finds a capture's failure by running its trace in a child process, which a kernel may crash or
// hang without harm to the caller. The caller must have one thread, and must not have used a
// device. Both throw InputError for a capture that turns out to be damaged.
namespace torchrepro {

Replay replay(const Capture& capture, const ReplayOptions& options, Depth depth);

// Goes as deep as it takes to get an answer.
Replay replay(const Capture& capture, const ReplayOptions& options);

}  // namespace torchrepro
