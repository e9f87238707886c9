#pragma once

#include <optional>
#include <string>

#include "base/sandbox/child.h"
#include "replayer/python_runner/script_case.h"

// Runs a script in a fresh, confined Python. The caller forks, so it must have one thread and must
// not have used a device.
namespace torchrepro::python_runner {

// One run of a script. The constructor starts the process, so the caller can do other work while
// Python imports torch. The destructor kills a run that was not waited for.
class PythonProcess {
 public:
  // `python` is the interpreter, and `memory` a limit as in ReplayOptions. The case decides how
  // strictly the script is confined.
  PythonProcess(const std::string& python, const std::string& script, const ScriptCase& script_case,
                int64_t memory);

  // Returns what the script printed, with a last line for a crash. The text is empty if the script
  // exited with 0. Returns nullopt if the run timed out or was killed. Call it once.
  std::optional<std::string> wait(double timeout);

 private:
  sandbox::Child child_;
};

}  // namespace torchrepro::python_runner
