#pragma once

#include <Python.h>

#include <cstdint>

// Detects that Python has reused the address of a freed nn.Module for a new one. The recorder looks
// up a module's path once and caches it by the module's address, so source_lines.cpp mixes the
// module's generation into the identity of each frame that calls a module.
namespace torchrepro::python {

// Returns a number that changes when a watched module at this address is freed, and that differs
// between classes. Any thread may call it without the GIL, for a module that one of its frames
// holds.
uint64_t module_generation(const void* module);

// Makes the module's generation change when it is freed, without keeping it alive. Needs the GIL.
void watch_for_free(PyObject* module);

}  // namespace torchrepro::python
