#pragma once

#include <memory>

#include "replayer/python_runner/python_script.h"
#include "replayer/python_runner/script_writer.h"

namespace torchrepro::python_runner {

// How Python writes the parts of a script. Given a file, it appends the values of tensors to that,
// and the script must import `os` and inherit the descriptor.
std::unique_ptr<Language> python_language(Spelling spelling, bool default_is_float32,
                                          int tensor_file = -1);

}  // namespace torchrepro::python_runner
