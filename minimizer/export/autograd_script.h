#pragma once

#include "formats/cause.h"
#include "minimizer/export/script_check.h"

// Writes the script for one of autograd's errors. No replay shows such an error, since a replay
// runs below autograd. The script makes the job's mistake on tiny tensors of ones, and has no text
// of the job's apart from the names of PyTorch's own ops.
namespace torchrepro::minimizer {

// `is_autograd_error` must hold for the cause. The script is run in a fresh Python, so the caller
// must have one thread and must not have used a device.
CheckedScript autograd_script(const Capture& capture, const Cause& cause, const std::string& python,
                              int64_t memory);

}  // namespace torchrepro::minimizer
