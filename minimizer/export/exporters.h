#pragma once

#include <string>

#include "minimizer/minimize.h"

// What `minimize` writes about a shrunk case, besides the Python script (see
// replayer/python_runner/python_script.h). These functions only build text, and run no op.
namespace torchrepro::minimizer {

// Returns `repro.cpp`, a libtorch program that exits with 1 as long as the failure is not fixed.
// Text from the capture cannot escape from the string literal or the comment that it is put in.
std::string cpp_program(const Minimized& minimized);

// Lists the tensors that still hold values from the job, each as in "target (1 value)".
std::vector<std::string> real_values(const Capture& minimized);

}  // namespace torchrepro::minimizer
