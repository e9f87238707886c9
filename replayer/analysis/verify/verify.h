#pragma once

#include "replayer/analysis/verify/findings.h"
#include "replayer/engine/options.h"

// Implements `verify`, which looks for an op that returns wrong values. The check runs in a child
// process, so the caller must follow the rules in replayer/analysis/replay.h.
namespace torchrepro {

// Runs each op in `options.mode`, and again in float64 from the same inputs (see judge.h). Stops at
// the first difference that rounding cannot explain.
Verification verify(const Capture& capture, const ReplayOptions& options);

}  // namespace torchrepro
