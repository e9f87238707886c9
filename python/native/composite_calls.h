#pragma once

#include <pybind11/pybind11.h>

// Reports composite ops that reject their arguments to recorder/interception/argument_errors.h.
// _argument_errors.py calls these functions in the job's process, with the GIL held.
namespace torchrepro::python {

// Patches each of these built-in functions and methods that is the binding of a composite op. A
// patched function stays the same Python object, and a successful call costs one more C call.
void listen_for_argument_errors(const pybind11::list& functions);

// Enters `op` in the trace for an error that torch's Python code raised just before calling it.
// Does nothing unless pytorch/ops/python_checks.h gives the same message for these arguments.
// `stack` lists (file, function, line, module path), the outermost frame first.
void note_python_argument_error(const std::string& op, const pybind11::tuple& arguments,
                                const std::string& message, const pybind11::list& stack);

}  // namespace torchrepro::python
