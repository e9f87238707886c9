#pragma once

#include "formats/trace.h"

// Makes a capture smaller before it is written. Each returns whether it dropped anything.
namespace torchrepro::harvest {

// Drops large snapshots, and small ones once they exceed `total`.
bool drop_large_tensors(Capture& capture, int64_t total = INT64_MAX);

// Keeps integers and the operands that kernels check, and of the rest no more than `total`.
bool drop_weights(Capture& capture, int64_t total);

}  // namespace torchrepro::harvest
