#pragma once

#include "replayer/analysis/verify/findings.h"

namespace torchrepro::analysis {

// Returns the reason, if any, why `verify` saw too little of the step to declare it correct.
// `verify` calls it in the parent process, after checking the ops. It runs no op.
std::optional<CoverageGap> find_coverage_gap(const Capture& capture, const Verification& found);

}  // namespace torchrepro::analysis
