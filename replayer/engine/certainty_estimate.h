#pragma once

#include "replayer/engine/certainty.h"
#include "replayer/engine/options.h"

namespace torchrepro {

// Predicts, for each op, how well a CPU replay on the job's machine would know the op's inputs.
// `inspect` and the advice call it. It runs no op, but works in a child process to bound its time
// and memory. If the child exceeds the limits in `options`, every entry is kMissing.
std::vector<Certainty> estimate_certainty(const Capture& capture, const ReplayOptions& options);

}  // namespace torchrepro
