#pragma once

#include <pybind11/pybind11.h>

namespace torchrepro::python {

// Adds what _kernel_launches.py needs to put marks around the calls of custom autograd functions.
void define_function_hooks(pybind11::module_& module);

}  // namespace torchrepro::python
