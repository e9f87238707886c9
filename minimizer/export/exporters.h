#pragma once

#include <string>

#include "minimizer/minimize.h"

// A shrunk case as source code, for `minimize` to write. Text from the capture cannot leave the
// literal or the comment that it is put in.
namespace torchrepro::minimizer {

// The same as a program for libtorch.
std::string cpp_program(const Minimized& minimized);

// The tensors in which values from the job are left, as "target (1 value)".
std::vector<std::string> real_values(const Capture& minimized);

}  // namespace torchrepro::minimizer
