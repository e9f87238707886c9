#pragma once

#include "replayer/analysis/verify/verify.h"

// Finds wrong values that torch.compile computes, for `verify --compiled` and `minimize`. A trial
// compiles the ops of one graph in a fresh Python, which takes seconds, and compares the results
// with the same ops in float64. The caller forks, so it must have one thread and must not have used
// a device.
namespace torchrepro::python_runner {

// Checks each compiled graph in turn, and narrows the first wrong graph to the fewest ops.
Verification verify_compiled(const Capture& capture, const ReplayOptions& options,
                             const std::string& python);

// Runs one trial of a case from `cut_out`. It compares the results that no later op reads. With
// `all_results` it compares every result, which keeps the compiler from fusing any away.
Verification compare_compiled(const Capture& ops, const ReplayOptions& options,
                              const std::string& python, bool all_results = false);

}  // namespace torchrepro::python_runner
