#pragma once

#include "replayer/analysis/outcome.h"

// Names the kernel that faulted from what was recorded, without running any op.
namespace torchrepro {

// A grid may have at most this many blocks in its second and third dimensions.
constexpr int64_t kMostBlocksAcross = 65535;

// Returns the fault that the capture stores, or else the fault that its marks or its error show.
std::optional<Failed> recorded_fault(const Capture& capture);

// Returns false only if the device is known to have stopped before or after this op.
bool may_have_been_running(const Capture& capture, size_t op);

// Returns a failure for a fault in this op, with the job's own error as its message.
Failed fault_in(const Capture& capture, size_t op, KernelFault fault);

// Corrects a replay by what the device is known to have done. The recorded fault becomes the
// outcome, unless the replay has explained the fault better. A failure in an op that the device
// never reached is not the job's failure.
void overrule_by_recording(const Capture& capture, Replay& replay);

// Returns whether the fault is in a Triton kernel or a custom op, whose call a script can show.
bool has_kernel_script(const Capture& capture, const Failed& failure);

// A size that may not fit into a grid.
struct OversizedGrid {
  std::string tensor;  // The argument that has this size, or empty for a Triton kernel's grid.
  size_t dims = 1;     // The size is the product of this many leading dimensions, if that is not 1.
  size_t dim = 0;
  int64_t size = 0;
};

std::optional<OversizedGrid> find_oversized_grid(const Capture& capture, const Op& op);

// Returns the name and the element count of each argument that 32-bit offsets cannot span.
std::vector<std::pair<std::string, int64_t>> find_huge_tensors(const Capture& capture,
                                                               const Op& op);

}  // namespace torchrepro
