#pragma once

#include "formats/trace.h"
#include "replayer/analysis/outcome.h"
#include "replayer/analysis/verify/findings.h"

// This folder runs ops of a capture in a fresh Python, for what the C++ interpreter cannot do, such
// as torch.compile. `compare`, `verify --compiled` and the minimizer use it in three stages:
//
//   1. cut.h cuts some ops out of a capture, with their inputs. The result is called a case.
//   2. python_script.h writes the case as a script.
//   3. python_process.h runs the script in a confined process.
namespace torchrepro::python_runner {

// A case, and what its script is to show.
struct ScriptCase {
  Capture capture;
  Failed failure;
  std::string device_type = "cpu";  // The script runs the accelerator's ops on this device.
  bool compiled = false;            // The script gives the ops to torch.compile.
  std::optional<Difference> wrong;  // Set if the ops raise no error, but give wrong values.
};

}  // namespace torchrepro::python_runner
