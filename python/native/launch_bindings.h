#pragma once

#include <pybind11/pybind11.h>

namespace torchrepro::python {

// Adds the classes of recorder/interception/kernel_launches.h to the extension module.
// _kernel_launches.py and _torch_compile.py use them on the job's threads, with the GIL held.
void define_launch_classes(pybind11::module_& module);

}  // namespace torchrepro::python
