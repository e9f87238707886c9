#pragma once

#include "cli/capture_flags.h"
#include "cli/result_folder.h"

namespace torchrepro::cli {

// The part of `minimize` for autograd's errors. Returns false, and does nothing, if the capture has
// no such error.
bool minimize_autograd_error(const Capture& capture, const CaptureFlags& flags,
                             ResultFolder& folder);

}  // namespace torchrepro::cli
