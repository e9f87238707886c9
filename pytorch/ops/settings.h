#pragma once

#include "formats/kinds.h"

// Reads and sets PyTorch's switches that change what a kernel does. The recorder reads them for
// each op, on the op's thread, and a replay applies them before it runs the op. They stay applied,
// and all but grad mode are global to the process.
namespace torchrepro::ops {

// This thread's switches. Those of CUDA are read only for an op on an accelerator.
Settings current_settings(bool on_accelerator);

// The switches that only matrix products heed, to be added to the others. They are read apart so
// that no other op pays for them.
Settings current_product_settings(bool on_accelerator);

void apply_settings(Settings settings);

}  // namespace torchrepro::ops
