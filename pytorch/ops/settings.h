#pragma once

#include <string_view>

#include "formats/kinds.h"

// Reads and sets the PyTorch settings that change what a kernel does. The recorder reads them for
// each op, on the op's thread, and a replay applies them before it runs the op.
namespace torchrepro::ops {

// Returns the settings that apply on this thread. For an op on the CPU, the CUDA settings have
// their defaults. For an op on an accelerator, combine the result with `current_cuda_switches`.
Settings current_settings(bool on_accelerator);

// Returns the switches of cuDNN and of TF32.
Settings current_cuda_switches();

// Returns the settings that affect only matrix products, to be combined with `current_settings`.
// They are read separately so that no other op pays for reading them.
Settings current_product_settings(bool on_accelerator);

// The settings stay in effect after the call. All but grad mode are global to the process.
void apply_settings(Settings settings);

// Returns false only for an op that runs the same kernels whether or not cuDNN is enabled.
bool may_reach_cudnn(std::string_view name);

}  // namespace torchrepro::ops
