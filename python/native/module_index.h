#pragma once

#include <Python.h>

#include <optional>
#include <string>

// Finds an nn.Module within another, for module_paths.cpp. A search visits every module of a model,
// so a large model gets an index, which keeps no module alive. Needs the GIL, and runs no Python
// code.
namespace torchrepro::python {

// The shortest path from `root` to `wanted`, with a dot before each name. Both are modules.
std::optional<std::string> path_within(PyObject* root, PyObject* wanted);

}  // namespace torchrepro::python
