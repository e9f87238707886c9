#pragma once

#include "replayer/analysis/nan/non_finite_event.h"

// Reads a capture's history of losses. It runs no op.
namespace torchrepro::analysis {

// That of the latest loss that the job trained on.
LossCurve examine_losses(const std::vector<Loss>& losses);

}  // namespace torchrepro::analysis
