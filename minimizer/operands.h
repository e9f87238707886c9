#pragma once

#include "formats/trace.h"
#include "replayer/python_runner/snapshot_values.h"

// The tensors of a case that has been cut out, read and edited as plain bytes.
namespace torchrepro::minimizer {

// How many of its stored elements are neither 0 nor 1.
int64_t count_real_values(const Snapshot& snapshot);

// What the snapshots put in the view, in their order. An element that none covers is zero.
Snapshot contents(const std::vector<Snapshot>& snapshots, const View& wanted);

// Makes the snapshots of a case's one op hold exactly the elements that its arguments now show.
void take_snapshots(Capture& single);

// Whether each tensor of the one op is contiguous, and alone in its storage.
bool is_contiguous_case(const Capture& single);

// The same case with plain tensors.
Capture made_contiguous(Capture single);

// Of the tensors that the case has to be given.
int64_t count_elements(const Capture& capture);

}  // namespace torchrepro::minimizer
