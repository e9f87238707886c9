#pragma once

#include <string>

#include "minimizer/minimize.h"

namespace torchrepro::minimizer {

struct CheckedScript {
  std::string text;
  std::string doubt;  // Why it was not seen to fail as the case does. Empty if it was.
};

// Writes the script in the most readable spelling that fails as the case does when this Python
// runs it in a fresh process.
CheckedScript checked_script(const Minimized& minimized, const std::string& python);

}  // namespace torchrepro::minimizer
