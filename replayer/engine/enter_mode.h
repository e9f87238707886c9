#pragma once

#include <c10/core/Device.h>

#include "formats/trace.h"
#include "replayer/engine/options.h"

namespace torchrepro::replayer {

// Sets this process up for a mode, and returns the device to run on if there is one. A child calls
// it once, before it makes an interpreter. It confines the process for good, and may initialise
// the device.
std::optional<c10::Device> enter_mode(const Capture& capture, const ReplayOptions& options);

}  // namespace torchrepro::replayer
