#pragma once

#include "replayer/analysis/verify/verify.h"

// `verify --compiled`: gives the ops of a job's compiled code to torch.compile again, and compares
// the results with the same ops in float64. Each trial takes a fresh Python and seconds. The rules
// of replayer/analysis/replay.h hold for the caller.
namespace torchrepro::python_runner {

// Judges each compiled region, and narrows the first wrong one to the fewest ops.
Verification verify_compiled(const Capture& capture, const ReplayOptions& options,
                             const std::string& python,
                             const VerifyProgress& on_progress = nullptr);

// One trial of a case that has been cut out. It judges the results that no later op reads, or with
// `all_results` every one, which keeps the compiler from fusing them away.
Verification compare_compiled(const Capture& ops, const ReplayOptions& options,
                              const std::string& python, bool all_results = false);

}  // namespace torchrepro::python_runner
