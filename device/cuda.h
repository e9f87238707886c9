#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>

// What only the CUDA runtime can do. It is found at run time, in the copy that torch has loaded,
// so one build serves machines with and without CUDA.
namespace torchrepro::device::cuda {

bool register_host_memory(std::span<std::byte> memory);

// True also if the runtime refuses to say, as it does beside another stream's capture.
bool is_capturing(void* stream);

// The facts about a GPU and its libraries that `doctor` needs, as far as they can be had.
// Empty for a torch without CUDA.
std::map<std::string, std::string, std::less<>> describe(int device);

// The targets in torch's description of its build, as "sm_90 compute_120".
std::string architectures_in(const std::string& build_description);

// Loads torch's CUDA kernels if this torch has them. Does not initialise CUDA.
void load_torch_kernels();

}  // namespace torchrepro::device::cuda
