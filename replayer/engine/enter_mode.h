#pragma once

#include <c10/core/Device.h>

#include "formats/trace.h"
#include "replayer/engine/options.h"

namespace torchrepro::replayer {

// Prepares this process to replay in `options.mode`, and returns the device to run on, or nullopt
// if the mode needs an accelerator and there is none. A child process calls it once, before it
// creates an Interpreter. The call confines the process permanently, and may initialise the device.
std::optional<c10::Device> enter_mode(const Capture& capture, const ReplayOptions& options);

}  // namespace torchrepro::replayer
