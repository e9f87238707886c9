#pragma once

#include <string>

#include "replayer/python_runner/script_case.h"

// Writes a case as a Python script, for the trials of compiled code and for `repro.py`. These
// functions run no op, so the command's own process may call them. Text from the capture cannot
// escape from the string literal or the comment that it is put in.
namespace torchrepro::python_runner {

// How a script calls an op.
enum class Spelling : uint8_t {
  kUsual,  // As a person would, such as `torch.nn.functional.nll_loss`, where that is known.
  kExact,  // Through `torch.ops`, which calls exactly the recorded op.
};

// Returns a script that imports only torch, and exits non-zero as long as the failure is not fixed.
std::string python_script(const ScriptCase& script_case, Spelling spelling);

// The script of a compiled case prints this line once its ops have passed without the compiler.
constexpr std::string_view kPassesEagerly = "It passes without torch.compile.";

// Returns a script that runs a compiled case without and then with the compiler, and writes
// `outputs` of both runs to the file `results`, each element as float64 or complex128. This call
// writes the case's tensors to the file `inputs`. The script must inherit both descriptors.
std::string script_that_saves(const ScriptCase& script_case, const std::vector<OutputId>& outputs,
                              int inputs, int results);

}  // namespace torchrepro::python_runner
