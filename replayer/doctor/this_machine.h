#pragma once

#include "replayer/doctor/rules.h"

// Checks this machine for `torchrepro doctor`, when no capture is given. The check forks, so the
// calling process must not have used a device.
namespace torchrepro {

struct MachineCheck {
  Facts facts;
  std::string device;  // Empty if there is no accelerator that works.
  std::string error;   // The error from a small test on the device. Empty if the test passed.
};

// Collects this machine's facts, and runs a small convolution and a matrix product on its
// accelerator, in a child process.
MachineCheck check_this_machine();

}  // namespace torchrepro
