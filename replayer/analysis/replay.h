#pragma once

#include "replayer/analysis/outcome.h"
#include "replayer/engine/options.h"

// Finds a capture's failure by running its trace in a child process, where a kernel can crash or
// hang without harm to the caller.
//
// These functions fork, so the calling process must have only one thread and must not have used a
// device. They throw InputError if the capture turns out to be damaged.
namespace torchrepro {

Replay replay(const Capture& capture, const ReplayOptions& options, Depth depth);

// Chooses the depth itself. A CPU replay first runs only the ops with known inputs. If that passes
// but skips ops, a second replay runs every op, with placeholder values.
Replay replay(const Capture& capture, const ReplayOptions& options);

}  // namespace torchrepro
