#pragma once

#include "doctor/rules.h"

namespace torchrepro::cli {

// Records a small job that meets a bad label on this device, and sees whether a replay finds it.
Finding run_self_test(const std::string& device);

}  // namespace torchrepro::cli
