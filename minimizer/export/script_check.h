#pragma once

#include <string>

#include "minimizer/minimize.h"
#include "replayer/python_runner/python_process.h"
#include "replayer/python_runner/python_script.h"

namespace torchrepro::minimizer {

struct CheckedScript {
  std::string text;
  std::string doubt;  // Why it was not seen to fail as the case does. Empty if it was.
};

// Finds the most readable spelling of the script that fails as the case does when this Python runs
// it in a fresh, confined process. The first such process starts at once.
class ScriptCheck {
 public:
  ScriptCheck(const Minimized& minimized, std::string python, int64_t memory);

  // The one that is being run.
  [[nodiscard]] const std::string& script() const { return script_; }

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
