#pragma once

#include "recorder/encoding/storage_table.h"

// Keeps a storage's labels true while the job edits its batches, so that no sample is blamed for a
// value that the training loop wrote. Called under the recording's lock.
namespace torchrepro::recorder {

// Labels a tensor that a DataLoader has just returned.
void add_label(Tracked& tracked, BatchTensor tensor);

// An op called from this frame is about to write to these bytes. Takes the labels off.
void note_write_to_batch(Tracked& tracked, Range written, uint32_t frame);

// The storage may be about to be handed to NumPy, whose writes no op shows.
void take_checksums(Tracked& tracked);

// Marks the label as edited if the bytes no longer have their checksum. Returns whether it did.
// An op is about to read this many bytes. So that the cost follows the op's, only the first few
// reads of a small part are checked.
bool detect_unrecorded_edit(const Tracked& tracked, BatchTag& label, int64_t read);

}  // namespace torchrepro::recorder
