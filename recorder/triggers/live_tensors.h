#pragma once

#include <vector>

#include "recorder/encoding/storage_table.h"
#include "recorder/journal/journal_layout.h"

// Finds which tensors use a job's memory. The recording calls this under its lock, and only after
// an error that may mean that memory ran out. It takes no reference to a storage, and so needs no
// GIL.
namespace torchrepro::recorder {

// The live storages that the tap has seen, summed by the op and the frame that made them. Gives
// the largest few hundred of each device, the largest first.
std::vector<journal::Live> largest_live_groups(const StorageTable& storages);

}  // namespace torchrepro::recorder
