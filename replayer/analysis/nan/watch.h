#pragma once

#include <ATen/core/stack.h>

#include "replayer/analysis/nan/non_finite.h"

namespace torchrepro::analysis {

// Returns a failure if an op that the minimizer has given a Watch still produces, or passes on, a
// NaN or an inf. FailureFinder calls it in a child process just after the op has run. `inputs` must
// have been copied before the op ran.
std::optional<Failed> check_watch(const Capture& capture, size_t index, const Inputs& inputs,
                                  const torch::jit::Stack& results, replayer::Memory& memory);

}  // namespace torchrepro::analysis
