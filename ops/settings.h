#pragma once

#include "formats/kinds.h"

namespace torchrepro::ops {

// This thread's switches. Those of CUDA are read only for an op on an accelerator.
Settings current_settings(bool on_accelerator);

void apply_settings(Settings settings);

}  // namespace torchrepro::ops
