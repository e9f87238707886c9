#pragma once

#include "formats/completion.h"
#include "replayer/engine/options.h"

namespace torchrepro {

// Finds the cause of the value at a capture's NaN check, while the job pauses with the weights that
// led to the value. The step is replayed in child processes, which read the weights from the job as
// they need them. If the capture cannot show the cause by itself, it gets the findings and the
// inputs of the op that made the value. Returns the batch's defect, if a sample may be to blame.
//
// `options` are those of `options_while_recording`. The caller must follow the rules in
// replayer/analysis/replay.h.
std::optional<BatchDefect> explain_non_finite(Capture& capture, JobTensors& job,
                                              ReplayOptions options);

}  // namespace torchrepro
