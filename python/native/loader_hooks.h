#pragma once

#include <pybind11/pybind11.h>

namespace torchrepro::python {

// Adds what _loaders.py puts around the methods of a DataLoader's iterator that run for each batch,
// and the BatchTracker that these report to.
void define_loader_hooks(pybind11::module_& module);

}  // namespace torchrepro::python
