#pragma once

#include <string>

#include "minimizer/minimize.h"

// A shrunk case as source code, for `minimize` to write. Text from the capture cannot leave the
// literal or the comment that it is put in.
namespace torchrepro::minimizer {

enum class Spelling : uint8_t { kUsual, kExact };

// A script that imports only torch, and exits non-zero while the failure lasts.
std::string python_script(const Minimized& minimized, Spelling spelling);

// For a trial of a compiled case: a script that writes these outputs to the file `results`, first
// without the compiler and then with it, each element as float64 or complex128. The case's tensors
// are written to the file `inputs` now, and the script reads them from there.
std::string script_that_saves(const Minimized& minimized, const std::vector<OutputId>& outputs,
                              int inputs, int results);

// What a script for a compiled case prints once its ops have passed without the compiler.
constexpr std::string_view kPassesEagerly = "It passes without torch.compile.";

// The same as a program for libtorch.
std::string cpp_program(const Minimized& minimized);

// The tensors in which values from the job are left, as "target (1 value)".
std::vector<std::string> real_values(const Capture& minimized);

}  // namespace torchrepro::minimizer
