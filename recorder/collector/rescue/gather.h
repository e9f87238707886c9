#pragma once

#include <functional>

#include "recorder/collector/rescue/training_state.h"

namespace torchrepro::collector {

using ByteSink = std::function<void(std::span<const std::byte>)>;
// Passes the bytes of some ranges of a job's memory to a sink. See JobMemory::read.
using MemoryReader = std::function<void(std::span<const MemoryRange>, const ByteSink&)>;

// Passes the elements of a tensor with any strides to `sink`, in row-major order. It uses two
// buffers of up to `buffer_size` bytes, however large the tensor is.
void gather_elements(const StateTensor& tensor, const MemoryReader& read, const ByteSink& sink,
                     int64_t buffer_size = int64_t{64} << 20);

}  // namespace torchrepro::collector
