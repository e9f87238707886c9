#pragma once

#include <Python.h>

#include <string>

// Finds the path of the nn.Module that a frame is calling, such as "model.encoder.embed".
// source_lines.cpp calls it on the frame's own thread, the first time that it sees the frame. Call
// register_module_type first.
namespace torchrepro::python {

// The code that runs whenever an nn.Module is called, and whose first variable is that module.
extern const PyCodeObject* module_call_code;

// `type` is nn.Module. Both objects must live for as long as the process.
void register_module_type(PyObject* type, PyObject* call_code);

// For a frame that runs that code: ".layers.0" if its module lies within the one that called it,
// or else a path from the variable that holds the model, or else its class. Needs the GIL, and
// runs no Python code.
std::string module_path(void* frame);

}  // namespace torchrepro::python
