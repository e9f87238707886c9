#pragma once

#include <nlohmann/json.hpp>

#include "replayer/analysis/outcome.h"
#include "replayer/engine/options.h"

// Looks at the arguments of a kernel that faulted. The work runs in a child process, so the caller
// must follow the rules in replayer/analysis/replay.h.
namespace torchrepro {

// Fills in the failure's KernelFault: the arguments' values, and for a trusted Triton kernel the
// access that goes outside a tensor.
void examine_fault(const Capture& capture, Failed& failure, const ReplayOptions& options);

// Returns the smallest launch of a trusted Triton kernel that still goes outside a tensor, as
// _triton_helper/shrink.py describes it, or null.
nlohmann::json shrink_triton_launch(const Capture& capture, size_t op,
                                    const ReplayOptions& options);

// Returns whether each tensor and position that the failure's KernelFault names exists.
bool is_valid_fault(const Capture& capture, const Failed& failure);

}  // namespace torchrepro
