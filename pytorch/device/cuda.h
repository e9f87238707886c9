#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "formats/facts.h"

// The CUDA runtime calls that c10 has no equivalent for. The recorder, replays and `doctor` use
// them. They are looked up at run time, in the runtime that torch has loaded, so one build serves
// machines with and without CUDA.
namespace torchrepro::device::cuda {

// While any stream is being captured into a graph, CUDA forbids every thread to pin, allocate or
// query, and such a call invalidates the capture. This allows those calls on the current thread,
// until it is destroyed.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode();
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;
  ~RelaxedCaptureMode();

 private:
  int mode_;
};

// Returns false if CUDA refuses. Throws std::runtime_error if the process has no CUDA runtime,
// since nothing of the device could then be recorded.
bool register_host_memory(std::span<std::byte> memory);

// On the current device. Null if it is out of memory or has faulted.
std::byte* allocate(size_t size);

// True also for the default stream while work on it would invalidate another stream's capture.
// False after a device fault.
bool is_capturing(void* stream);

// The driver's version, and a GPU's name and compute capability. It loads no library, and does not
// wait for the GPU. Empty for a torch without CUDA.
Facts identify(std::optional<int> gpu);

// Those, and the other facts about a GPU and its libraries that `doctor` needs, as far as they can
// be had. Without a GPU, those that need none.
Facts describe(std::optional<int> gpu);

// The targets in torch's description of its build, as "sm_90 compute_120".
std::string architectures_in(const std::string& build_description);

// Loads torch's CUDA kernels if this torch has them. Does not initialise CUDA.
void load_torch_kernels();

}  // namespace torchrepro::device::cuda
