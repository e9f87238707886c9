#pragma once

#include <pybind11/pybind11.h>

// Tells the recorder of a composite op that refuses its arguments. See
// recorder/interception/argument_errors.h.
namespace torchrepro::python {

// For the built-in functions and methods among these that call a composite op. Each keeps its
// identity, and a call that succeeds pays for one more C call.
void listen_for_argument_errors(const pybind11::list& functions);

// For an error that Python code raised in place of calling this op with these arguments. It is
// noted only if pytorch/ops/python_checks.h gives the same error. Each line is (file, function,
// line, module).
void note_python_argument_error(const std::string& op, const pybind11::tuple& arguments,
                                const std::string& message, const pybind11::list& stack);

}  // namespace torchrepro::python
