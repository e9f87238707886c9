#pragma once

#include "formats/trace.h"
#include "replayer/python_runner/snapshot_values.h"

// Reads and edits the tensors of a case, for the passes. A parameter named `single` is a case that
// has one op. These functions work on bytes and run no kernel, so the command's own process may
// call them.
namespace torchrepro::minimizer {

// Counts the snapshot's stored elements that are neither 0 nor 1, and so come from the job.
int64_t count_real_values(const Snapshot& snapshot);

// Returns the values that the view holds after the snapshots are loaded in order. An element that
// no snapshot covers is zero.
Snapshot contents(const std::vector<Snapshot>& snapshots, const View& wanted);

// Replaces the op's snapshots by one for each tensor that it reads. Call it after editing the op's
// arguments, so that the case keeps no element that the op no longer sees.
void take_snapshots(Capture& single);

// Returns true if each tensor argument of the last op is contiguous, aligned, and alone in its
// storage.
bool is_contiguous_case(const Capture& single);

// Returns the case with each tensor argument copied to a new, contiguous storage.
Capture made_contiguous(Capture single);

// Counts the elements of the case's inputs, which are the tensors that none of its ops produce.
int64_t count_elements(const Capture& capture);

}  // namespace torchrepro::minimizer
