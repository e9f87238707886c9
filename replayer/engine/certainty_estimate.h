#pragma once

#include "replayer/engine/certainty.h"
#include "replayer/engine/options.h"

namespace torchrepro {

// For `inspect`: for each op, how well a CPU replay on the recorded set-up would know the tensors
// that it reads. Runs no op. It works in a child process, and if that takes more time or memory
// than the options allow, all are unknown.
std::vector<Certainty> estimate_certainty(const Capture& capture, const ReplayOptions& options);

}  // namespace torchrepro
