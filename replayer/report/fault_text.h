#pragma once

#include "replayer/report/report.h"
#include "replayer/report/text_block.h"

// The rows about a kernel that faulted, and about the place where a device stopped.
namespace torchrepro {

// The failure must have `fault` set.
void add_fault_rows(TextBlock& block, const FailureReport& failure);

// These rows are for a fault whose kernel is not known.
void add_device_stop(TextBlock& block, const DeviceStopReport& stop);

}  // namespace torchrepro
