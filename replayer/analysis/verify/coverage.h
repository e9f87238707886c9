#pragma once

#include "replayer/analysis/verify/findings.h"

namespace torchrepro::analysis {

// Why finding no wrong op does not clear the job's step, if there is a reason. It runs no op.
std::optional<CoverageGap> find_coverage_gap(const Capture& capture, const Verification& found);

}  // namespace torchrepro::analysis
