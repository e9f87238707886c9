#pragma once

#include <memory>

#include "replayer/python_runner/python_script.h"
#include "replayer/python_runner/script_writer.h"

// The Python syntax for script_writer.h.
namespace torchrepro::python_runner {

// If `default_is_float32`, float32 tensors are written without a dtype. If `tensor_file` is a
// descriptor, the values of tensors are appended to that file and not written as literals. The
// script must then import `os` and inherit the descriptor.
std::unique_ptr<Language> python_language(Spelling spelling, bool default_is_float32,
                                          int tensor_file = -1);

}  // namespace torchrepro::python_runner
