#pragma once

#include <vector>

#include "recorder/encoding/storage_table.h"
#include "recorder/journal/journal_layout.h"

// Finds which tensors use a job's memory. The Recording calls this under its lock, and only after
// an error that may mean that memory ran out. It takes no reference to a storage, so it needs no
// GIL.
namespace torchrepro::recorder {

// Sums the live storages that the dispatcher hook has seen, by the op and the frame that allocated
// them. Returns the largest few hundred groups of each device, the largest first.
std::vector<journal::Live> largest_live_groups(const StorageTable& storages);

}  // namespace torchrepro::recorder
