#pragma once

#include "recorder/encoding/storage_table.h"

// Keeps a storage's batch tags true while the job edits its batches, so that no sample is blamed
// for a value that the training loop wrote. The Recording calls these functions under its lock.
namespace torchrepro::recorder {

// Adds the tag of a tensor that a DataLoader has just returned.
void add_batch_tag(Tracked& tracked, BatchTensor tensor);

// Removes the storage's tags, because an op called from `frame` is about to write to these bytes.
void note_write_to_batch(Tracked& tracked, Range written, uint32_t frame);

// Takes a checksum for each tag of a host storage. Call it when the storage may be about to be
// given to NumPy, whose writes no op shows.
void take_checksums(Tracked& tracked);

// Marks the tag as edited if the bytes no longer match their checksum, and returns whether it did.
// `read` is the number of bytes that an op is about to read. Of the reads that are much smaller
// than the tensor only the first few are checked, so that the cost stays in proportion to the op's.
bool detect_unrecorded_edit(const Tracked& tracked, BatchTag& tag, int64_t read);

}  // namespace torchrepro::recorder
