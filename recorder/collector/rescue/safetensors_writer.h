#pragma once

#include "recorder/collector/rescue/gather.h"

namespace torchrepro::collector {

// Sees each piece of a tensor before the piece is written. It may throw to stop the writing.
using PieceObserver = std::function<void(const StateTensor&, std::span<const std::byte>)>;

// Streams the file's tensors from a job's memory into an empty file, in the safetensors format.
// Tied tensors are written once for each name. The bytes go to the disk as they come, and do not
// pile up in the page cache. Throws std::system_error, or what `read` or `observe` throws.
void write_safetensors(int descriptor, const StateFile& file, const MemoryReader& read,
                       const PieceObserver& observe);

}  // namespace torchrepro::collector
