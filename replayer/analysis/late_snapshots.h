#pragma once

#include "formats/completion.h"

// Adds snapshots to a capture from the memory of a job that has failed or pauses. These functions
// throw std::runtime_error if that memory cannot be read.
namespace torchrepro {

// Returns whether a snapshot holds the values that the view had just before the op.
bool is_saved_for(const Capture& capture, size_t op, const View& view);

// Returns the kind that an exact snapshot of the view just before the op has.
SnapshotKind kind_for(const Capture& capture, size_t op, const View& view);

// Gives the op a snapshot of each of its inputs on the device. Of a huge input that the op looks
// values up in, only the part that the op touched is saved.
void add_inputs_of(Capture& capture, size_t op, JobTensors& device);

// Fills the empty snapshots whose bytes are still on the device. With `behind`, only the snapshots
// that this op depends on are filled. Returns false, and fills none, if they exceed `most_bytes`.
bool fill_missing_snapshots(Capture& capture, std::optional<size_t> behind, JobTensors& device,
                            int64_t most_bytes);

// Adds all that helps to replay a paused job's latest steps: the missing snapshots, the batches,
// and what an optimizer has left of its state. Returns whether anything was added. The result is
// for an analysis and not for a file.
bool add_what_job_still_holds(Capture& capture, JobTensors& job);

// Replaces each dropout whose mask is still on the device by a product with that mask. The trace
// then no longer shows what the job ran, so the result is for an analysis and not for a file.
void fix_dropout_masks(Capture& capture, JobTensors& device);

// Inductor draws its random numbers in its own way. Lets a replay draw others in their place, and
// take them for approximate values. The result is for an analysis and not for a file.
void redraw_compiled_noise(Capture& capture);

}  // namespace torchrepro
