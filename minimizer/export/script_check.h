#pragma once

#include <string>

#include "base/sandbox/child.h"
#include "minimizer/export/exporters.h"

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
  void start(Spelling spelling);

  const Minimized& minimized_;
  std::string python_;
  int64_t memory_;
  std::string script_;
  std::optional<sandbox::Child> run_;
};

}  // namespace torchrepro::minimizer
