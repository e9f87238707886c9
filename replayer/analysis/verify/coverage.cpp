#include "replayer/analysis/verify/coverage.h"

#include <algorithm>

#include "formats/facts.h"
#include "formats/kernel_launch.h"
#include "formats/shrunk_facts.h"
#include "replayer/analysis/capture_contents.h"
#include "replayer/analysis/verify/op_walk.h"

namespace torchrepro::analysis {
namespace {

// Even a fully saved step has a few ops that read uninitialised memory, such as a kernel's scratch
// buffer. So one op with unknown inputs is tolerated for this many checked ops.
constexpr int64_t kOpsPerToleratedUnknown = 20;

std::optional<CoverageGap> find_missing_part(const Capture& capture) {
  const auto has_phase = [&](Phase phase) {
    return std::ranges::any_of(capture.ops, [&](const Op& op) {
      return op.phase == phase && computes_values(capture, op);
    });
  };
  const auto has_unknown_ops = [&](const Op& op) {
    return op.graph_run == 0 && is_opaque_launch(capture, op);
  };
  if (capture.facts.contains(facts::kOpsDropped) || capture.facts.contains(facts::kStepCutShort))
    return CoverageGap::kOpsDropped;
  if (std::ranges::any_of(capture.ops, has_unknown_ops)) return CoverageGap::kOpaqueLaunch;
  // A minimized capture is not expected to hold a whole step.
  if (capture.facts.contains(facts::kShrunkFrom)) return std::nullopt;
  if (has_phase(Phase::kOptimizer) && !has_phase(Phase::kBackward))
    return CoverageGap::kNoBackwardPass;
  if (has_phase(Phase::kBackward) && !has_phase(Phase::kForward))
    return CoverageGap::kNoForwardPass;
  return std::nullopt;
}

}  // namespace

std::optional<CoverageGap> find_coverage_gap(const Capture& capture, const Verification& found) {
  if (const auto missing = find_missing_part(capture)) return missing;
  const int64_t unknown = found.count_of(SkipReason::kInputsUnknown);
  if (unknown > 0 &&
      (count_saved(capture).unsaved > 0 || unknown * kOpsPerToleratedUnknown > found.checked)) {
    return CoverageGap::kInputsUnknown;
  }
  if (found.skipped() - found.count_of(SkipReason::kRandom) > found.checked)
    return CoverageGap::kMostSkipped;
  return std::nullopt;
}

}  // namespace torchrepro::analysis
