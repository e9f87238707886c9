#pragma once

#include <pybind11/pybind11.h>

namespace torchrepro::python {

// Adds BatchTracker to the extension module, along with the patches of the two methods of a
// DataLoader's iterator that run for every batch. _loaders.py installs the patches. They run on the
// thread that iterates, with the GIL held.
void define_loader_hooks(pybind11::module_& module);

}  // namespace torchrepro::python
