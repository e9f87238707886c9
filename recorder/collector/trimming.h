#pragma once

#include "formats/trace.h"

// Makes a capture smaller before it is written. A bool says whether anything was dropped.
namespace torchrepro::collector {

// Drops large snapshots, and small ones once they exceed `total`.
bool drop_large_tensors(Capture& capture, int64_t total = INT64_MAX);

// Keeps integers and the operands that kernels check, and of the rest no more than `total`.
bool drop_weights(Capture& capture, int64_t total);

// For a failure that comes after a device fault with a capture of its own. What the device did is
// left out, and what it gave to the host is unknown, so that the fault is not found a second time.
void drop_work_of_devices(Capture& capture);

}  // namespace torchrepro::collector
