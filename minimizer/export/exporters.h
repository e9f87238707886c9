#pragma once

#include <string>

#include "diagnosis/comparison.h"
#include "minimizer/minimize.h"

namespace torchrepro::minimizer {

enum class Spelling : uint8_t { kUsual, kExact };

// A script that imports only torch, and exits non-zero while the failure lasts.
std::string python_script(const Minimized& minimized, Spelling spelling);

// The same as a program for libtorch.
std::string cpp_program(const Minimized& minimized);

// Text for an issue tracker. `verified` says whether the script was seen to fail.
std::string markdown_report(const Minimized& minimized, const Modes& modes,
                            const std::string& script, bool verified);

// The tensors in which values from the job are left, as "target (1 value)".
std::vector<std::string> real_values(const Capture& minimized);

}  // namespace torchrepro::minimizer
