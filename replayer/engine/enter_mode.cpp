#include "replayer/engine/enter_mode.h"

#include <ATen/Parallel.h>
#include <malloc.h>

#include <algorithm>

#include "base/sandbox/confine.h"
#include "base/text.h"
#include "formats/facts.h"
#include "pytorch/device/device.h"
#include "replayer/engine/triton_helper.h"

namespace torchrepro::replayer {

std::optional<c10::Device> enter_mode(const Capture& capture, const ReplayOptions& options) {
  using sandbox::Rights;
  start_triton_helper(capture);
  sandbox::confine(options.mode == Mode::kCpu ? Rights::kArithmetic : Rights::kAnyCall,
                   options.memory);
  // By default malloc keeps freed blocks of up to 32 MiB, and seldom reuses them for torch's
  // aligned allocations. Those idle blocks would soon fill a memory cap.
  constexpr int kLeastMappedBytes = 1 << 20;
  if (options.memory > 0) ::mallopt(M_MMAP_THRESHOLD, kLeastMappedBytes);
  // The rounding of a parallel sum depends on the number of threads, so a CPU job is replayed with
  // the job's thread count.
  if (uses_only_cpu(capture)) {
    const int64_t threads = parse_integer(fact(capture, facts::kThreads)).value_or(0);
    if (threads > 0) at::set_num_threads(static_cast<int>(std::min<int64_t>(threads, 256)));
  }
  if (options.mode == Mode::kCpu) return c10::kCPU;
  if (options.mode == Mode::kBlocking) ::setenv("CUDA_LAUNCH_BLOCKING", "1", /*replace=*/1);
  return device::open_accelerator();
}

}  // namespace torchrepro::replayer
