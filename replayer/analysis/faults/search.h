#pragma once

#include "formats/completion.h"
#include "replayer/analysis/outcome.h"
#include "replayer/engine/options.h"

namespace torchrepro {

// Looks for the faulting kernel among the ops that may have been running when the device died,
// while the job's memory can still be read. Triton kernels are interpreted, and the other ops are
// run again on the job's GPU, one at a time. If they all pass, `capture.device_stop` notes that.
//
// The caller must follow the rules in replayer/analysis/replay.h. Throws std::runtime_error if the
// job's memory cannot be read.
std::optional<Failed> search_for_fault(Capture& capture, JobTensors& device,
                                       const ReplayOptions& options);

}  // namespace torchrepro
