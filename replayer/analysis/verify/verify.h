#pragma once

#include <functional>

#include "replayer/analysis/verify/findings.h"
#include "replayer/engine/options.h"

// Implements `verify`, which looks for an op that returns wrong values. The check runs in a child
// process, so the caller must follow the rules in replayer/analysis/replay.h.
namespace torchrepro {

// Receives the number of the capture's ops that are done. It may be called in the child process.
using VerifyProgress = std::function<void(size_t done)>;

// Runs each op in `options.mode`, and again in float64 on the CPU from the same inputs. Stops at
// the first difference that rounding cannot explain.
Verification verify(const Capture& capture, const ReplayOptions& options,
                    const VerifyProgress& on_progress = nullptr);

}  // namespace torchrepro
