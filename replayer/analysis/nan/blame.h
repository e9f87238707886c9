#pragma once

#include "replayer/analysis/nan/non_finite_event.h"
#include "replayer/analysis/outcome.h"

// What the steps and batches before a NaN say about its cause. These run no op.
namespace torchrepro::analysis {

// Whether the loss had diverged, and the NaN or inf was computed from the weights.
bool follows_from_divergence(const Capture& capture, const LossCurve& curve, const Failed& birth);

// An evaluation's batch of one has no other rows to try. Its sample is to blame if the NaN was
// computed from it, and the same weights gave a finite loss on the batch before.
std::optional<int64_t> only_sample_to_blame(const Capture& capture, const NonFiniteEvent& alarm,
                                            const Failed& birth);

}  // namespace torchrepro::analysis
