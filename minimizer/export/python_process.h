#pragma once

#include "minimizer/minimize.h"

namespace torchrepro::minimizer {

// Runs the script of a case in a fresh, confined Python. Call it in a child process. It writes what
// the script printed and how it crashed to `answer`, or nothing if it exited with 0.
void run_python(const std::string& python, const std::string& script, int answer,
                const Minimized& minimized, int64_t memory);

}  // namespace torchrepro::minimizer
