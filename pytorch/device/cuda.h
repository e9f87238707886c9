#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "formats/facts.h"

// Wraps the CUDA runtime calls that c10 has no equivalent for. The recorder calls these in the
// job's process, and replays and `doctor` in child processes. The calls are looked up at run time,
// in the runtime that torch has loaded, so one build serves machines with and without CUDA.
namespace torchrepro::device::cuda {

// While any stream is capturing a CUDA graph, CUDA forbids every thread to pin, allocate or query,
// and such a call invalidates the graph. This guard allows those calls on the current thread.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode();
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;
  ~RelaxedCaptureMode();

 private:
  int mode_;
};

// Returns a function of NVIDIA's driver, or null.
void* driver_function(const char* name);

// Returns true if the driver knows of no allocation at this device address, and false if it knows
// of one or cannot tell.
bool is_unmapped(const void* address);

// Pins existing host memory. Returns false if CUDA reports an error. Throws std::runtime_error if
// the process has no CUDA runtime, because no device memory could then be recorded.
bool register_host_memory(std::span<std::byte> memory);

// Calls cudaMalloc on the current device. Returns null if the device is out of memory or has
// faulted.
std::byte* allocate(size_t size);

// Copies from the current device on a stream of its own, and waits. Any stream from torch's pools
// may be in use by the job. Returns false if CUDA reports an error.
bool copy_on_new_stream(std::span<std::byte> to, const void* from);

// Returns true if the stream is capturing a CUDA graph. It also returns true for the default stream
// while work there would invalidate another stream's graph. Returns false after a device fault.
bool is_capturing(void* stream);

// Returns the driver's version and, if `gpu` is given, that GPU's name and compute capability. It
// loads no library, and does not wait for the GPU. The result is empty for a torch without CUDA.
Facts identify(std::optional<int> gpu);

// Returns the facts of `identify`, plus the facts about the GPU and its libraries that `doctor`
// needs. A fact that cannot be read is left out.
Facts describe(std::optional<int> gpu);

// Extracts the GPU architectures from the text of `torch.__config__.show()`, as in "sm_90
// compute_120".
std::string architectures_in(const std::string& build_description);

// Loads torch's CUDA kernels, if the installed torch has them. It does not initialise CUDA.
void load_torch_kernels();

}  // namespace torchrepro::device::cuda
