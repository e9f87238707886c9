#pragma once

#include "replayer/replay.h"

namespace torchrepro {

// For each op, how well a CPU replay on the recorded set-up would know the tensors that it reads.
// Runs no op.
std::vector<Certainty> survey(const Capture& capture);

// Whether an op gives the same bits on any device, from the same inputs.
bool is_portable(const Capture& capture, const Op& op);

}  // namespace torchrepro
