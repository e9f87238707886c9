#pragma once

#include "replayer/analysis/nan/non_finite_event.h"

// Looks for jumps and divergence in a capture's history of losses, for examine_non_finite_event. It
// runs no op.
namespace torchrepro::analysis {

// Returns the curve of the most recent training loss.
LossCurve examine_losses(const std::vector<Loss>& losses);

}  // namespace torchrepro::analysis
