#pragma once

#include <functional>

#include "replayer/analysis/verify/findings.h"
#include "replayer/engine/options.h"

// Looks for an op that returns wrong values. It runs in a child process, so the rules of
// replayer/analysis/replay.h hold for the caller.
namespace torchrepro {

// Told how many of the capture's ops are done. It may be called in the child.
using VerifyProgress = std::function<void(size_t done)>;

// Runs each op in the mode, and again in float64 on the CPU from the same inputs, up to the first
// difference that rounding cannot explain.
Verification verify(const Capture& capture, const ReplayOptions& options,
                    const VerifyProgress& on_progress = nullptr);

}  // namespace torchrepro
