#pragma once

#include "replayer/certainty.h"
#include "replayer/options.h"

namespace torchrepro {

// For `inspect`: for each op, how well a CPU replay on the recorded set-up would know the tensors
// that it reads. Runs no op. If it takes more time or memory than the options allow, all are
// unknown.
std::vector<Certainty> survey(const Capture& capture, const ReplayOptions& options);

}  // namespace torchrepro
