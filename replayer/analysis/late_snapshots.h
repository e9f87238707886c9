#pragma once

#include "formats/completion.h"

// Adds snapshots to a capture from the memory of a dead device. completion.cpp calls these
// functions. They throw std::runtime_error if the device cannot be read.
namespace torchrepro {

// Returns whether a snapshot holds the values that the view had just before the op.
bool is_saved_for(const Capture& capture, size_t op, const View& view);

// Gives the op a snapshot of each of its inputs on the device. Of a huge input that the op looks
// values up in, only the part that the op touched is saved.
void add_inputs_of(Capture& capture, size_t op, DeadDeviceTensors& device);

// Fills the empty snapshots whose bytes are still on the device. With `behind`, only the snapshots
// that this op depends on are filled. Returns false, and fills none, if they exceed `most_bytes`.
bool fill_missing_snapshots(Capture& capture, std::optional<size_t> behind,
                            DeadDeviceTensors& device, int64_t most_bytes);

// Replaces each dropout whose mask is still on the device by a product with that mask. The trace
// then no longer shows what the job ran, so the result is for an analysis and not for a file.
void fix_dropout_masks(Capture& capture, DeadDeviceTensors& device);

}  // namespace torchrepro
