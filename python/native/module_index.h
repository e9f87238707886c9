#pragma once

#include <Python.h>

#include <optional>
#include <string>

// Finds one nn.Module within another, for module_paths.cpp on the thread that runs an op. A search
// visits every module of a model, so a large model gets an index, which keeps no module alive. This
// code needs the GIL, and runs no Python code.
namespace torchrepro::python {

// Returns the shortest path from the module `root` to the module `wanted`, such as ".layers.0", or
// nullopt if `root` does not contain it.
std::optional<std::string> path_within(PyObject* root, PyObject* wanted);

}  // namespace torchrepro::python
