#pragma once

#include "formats/trace.h"

// Makes a capture smaller before the collector writes it. A function that returns a bool returns
// whether it dropped anything.
namespace torchrepro::collector {

// Drops the bytes of large snapshots, and of small snapshots once these exceed `total` bytes.
bool drop_large_tensors(Capture& capture, int64_t total = INT64_MAX);

// Keeps `total` bytes of snapshots, and beyond that only integer tensors and checked operands.
bool drop_weights(Capture& capture, int64_t total);

// Drops the ops and snapshots of devices, and leaves unknown the values that devices gave to the
// host. This is for a failure that follows a device fault which has its own capture, so that a
// replay does not find the same fault again.
void drop_work_of_devices(Capture& capture);

}  // namespace torchrepro::collector
