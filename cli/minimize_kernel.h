#pragma once

#include "cli/capture_flags.h"
#include "cli/result_folder.h"

namespace torchrepro::cli {

// Does the work of `minimize` for a fault in a Triton kernel or a custom op. Returns false, and
// writes nothing, if the capture has another kind of failure. Throws InputError if the kernel's
// source would have to run, and is not trusted.
bool minimize_kernel_fault(const Capture& capture, const CaptureFlags& flags, ResultFolder& folder);

}  // namespace torchrepro::cli
