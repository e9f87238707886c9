#pragma once

#include <string>

#include "minimizer/minimize.h"
#include "replayer/python_runner/python_process.h"
#include "replayer/python_runner/python_script.h"

// Confirms that `repro.py` fails as the shrunk case does, before `minimize` says so. The caller
// forks, so it must have one thread and must not have used a device.
namespace torchrepro::minimizer {

struct CheckedScript {
  std::string text;
  std::string unconfirmed_reason;  // Empty if the script was seen to fail as the case does.
};

// Runs the script in its usual spelling, and if that does not fail as the case does, in its exact
// spelling. The constructor starts the first run. `minimized` must outlive this object.
class ScriptCheck {
 public:
  ScriptCheck(const Minimized& minimized, std::string python, int64_t memory);

  // Returns the script of the current run.
  [[nodiscard]] const std::string& script() const { return script_; }

  // Waits for the runs, and returns the last script that was tried.
  CheckedScript finish();

 private:
  void start(python_runner::Spelling spelling);

  const Minimized& minimized_;
  std::string python_;
  int64_t memory_;
  std::string script_;
  std::optional<python_runner::PythonProcess> run_;
};

}  // namespace torchrepro::minimizer
