#pragma once

#include "formats/sample_messages.h"
#include "replayer/analysis/nan/non_finite_event.h"
#include "replayer/analysis/outcome.h"

// Draws conclusions about a NaN's cause from the earlier losses and batches, for the diagnosis and
// the advice. These functions run no op.
namespace torchrepro::analysis {

// Returns true if the loss had diverged, and the NaN or inf was computed from the weights.
bool follows_from_divergence(const Capture& capture, const LossCurve& curve,
                             const Failed& first_nan);

// Returns the sample to blame in a batch of size 1, where no other row is available for an
// experiment. Either of these is evidence:
// - The op divides by 0 or has only ignored labels, and that divisor or those labels were computed
//   from the sample alone.
// - In an evaluation, the value was computed from the sample, and the same weights gave a finite
//   loss on the previous batch.
std::optional<int64_t> only_sample_to_blame(const Capture& capture, const NonFiniteEvent& event,
                                            const Failed& first_nan);

// Returns true if the step gathers floating-point tensors from other ranks, as it does with sharded
// weights. One rank cannot run such a step again.
bool gathers_from_other_ranks(const Capture& capture);

// Returns what shows the value's cause in the op's inputs.
BatchDefect::Sign sign_of(const Capture& capture, const Failed& first_nan);

}  // namespace torchrepro::analysis
