#pragma once

#include "replayer/doctor/rules.h"

namespace torchrepro::cli {

// The self-test of `doctor`. In a child process it records a small job that has an out-of-range
// label on this device, and then checks that a replay finds the label. It removes its files.
Finding run_self_test(const std::string& device);

}  // namespace torchrepro::cli
