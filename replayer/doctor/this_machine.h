#pragma once

#include "replayer/doctor/rules.h"

// For `torchrepro doctor` with no capture. The caller must not have used a device.
namespace torchrepro {

struct MachineCheck {
  Facts facts;
  std::string device;  // Empty if there is no accelerator that works.
  std::string error;   // Of one small convolution and one matrix product on it.
};

// Gathers this machine's facts, in a child process.
MachineCheck check_this_machine();

}  // namespace torchrepro
