#pragma once

#include <nlohmann/json.hpp>

#include "replayer/analysis/outcome.h"

// Writes the script for a fault in a Triton kernel or a custom op, which no replay can shrink.
namespace torchrepro::minimizer {

struct KernelScript {
  std::string text;
  int64_t elements = 0;
  std::vector<std::string> values_from_job;  // As from `real_values`.
};

// `has_kernel_script` must hold for the failure. `smallest` is the result of
// `shrink_triton_launch`. If it is null, the script makes the job's call on tensors of the job's
// shapes, which are zero apart from the values that stand out.
KernelScript kernel_script(const Capture& capture, const Failed& failure,
                           const nlohmann::json& smallest);

// Runs a script for a Triton kernel on this machine's GPU. Returns why the fault is not confirmed,
// or an empty text if the script has faulted. The caller forks, so it must have one thread.
std::string check_kernel_script(const std::string& path, const std::string& python, int64_t memory);

}  // namespace torchrepro::minimizer
