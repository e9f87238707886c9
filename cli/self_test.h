#pragma once

#include "replayer/doctor/rules.h"

namespace torchrepro::cli {

// Runs `doctor --self-test`. A child process records a small job that has an out-of-range label on
// this device, and a replay must then find the label. All files are removed afterwards.
Finding run_self_test(const std::string& device);

}  // namespace torchrepro::cli
