#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>

// What only the CUDA runtime can do. It is found at run time, in the copy that torch has loaded,
// so one build serves machines with and without CUDA.
namespace torchrepro::device::cuda {

// While any stream is being captured into a graph, CUDA forbids every thread to pin, allocate or
// query, and such a call spoils the capture. This lifts the ban for its thread, while it lives.
class BesideCapture {
 public:
  BesideCapture();
  BesideCapture(const BesideCapture&) = delete;
  BesideCapture& operator=(const BesideCapture&) = delete;
  ~BesideCapture();

 private:
  int mode_;
};

bool register_host_memory(std::span<std::byte> memory);

// On the current device. Null if it is full or dead.
std::byte* allocate(size_t size);

// True also for the default stream while work on it would spoil another stream's capture.
// False on a dead device.
bool is_capturing(void* stream);

// The facts about a GPU and its libraries that `doctor` needs, as far as they can be had.
// Without a GPU, those that need none. Empty for a torch without CUDA.
std::map<std::string, std::string, std::less<>> describe(std::optional<int> gpu);

// The targets in torch's description of its build, as "sm_90 compute_120".
std::string architectures_in(const std::string& build_description);

// Loads torch's CUDA kernels if this torch has them. Does not initialise CUDA.
void load_torch_kernels();

}  // namespace torchrepro::device::cuda
