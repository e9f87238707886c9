#pragma once

#include <cstddef>
#include <span>

// What only the CUDA runtime can do. It is found at run time, in the copy that torch has loaded,
// so one build serves machines with and without CUDA.
namespace torchrepro::device::cuda {

bool register_host_memory(std::span<std::byte> memory);

// True also if the runtime refuses to say, as it does beside another stream's capture.
bool is_capturing(void* stream);

// Loads torch's CUDA kernels if this torch has them. Does not initialise CUDA.
void load_torch_kernels();

}  // namespace torchrepro::device::cuda
