#pragma once

#include <pybind11/pybind11.h>

namespace torchrepro::python {

// Adds the classes of recorder/interception/kernel_launches.h to the module.
void define_graph_classes(pybind11::module_& module);

}  // namespace torchrepro::python
