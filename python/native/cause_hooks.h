#pragma once

#include <pybind11/pybind11.h>

namespace torchrepro::python {

// Defines the functions with which torchrepro/_causes.py gathers clues after a failure, and the
// patch that notes the line that freezes a weight.
void define_cause_hooks(pybind11::module_& module);

}  // namespace torchrepro::python
