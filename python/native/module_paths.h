#pragma once

#include <Python.h>

#include <string>

// Finds the path of the nn.Module that a frame is calling, such as "model.encoder.embed".
// source_lines.cpp calls this code on the frame's own thread, when it first sees the frame. Call
// register_module_type first.
namespace torchrepro::python {

// The code object that runs whenever an nn.Module is called. Its first variable is the module.
extern const PyCodeObject* module_call_code;

// Sets nn.Module and `module_call_code`. Both objects must live for as long as the process.
void register_module_type(PyObject* type, PyObject* call_code);

// Returns the path of the module that a frame of `module_call_code` is calling. The path is
// relative, like ".layers.0", if the calling module contains the module. Otherwise it starts at the
// variable that holds the model, or is just the class name. Needs the GIL, and runs no Python code.
std::string module_path(void* frame);

}  // namespace torchrepro::python
