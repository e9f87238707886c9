#pragma once

#include <Python.h>

#include <cstdint>

// The recorder names a module once, and knows it by its address from then on. Python gives a freed
// module's address to the next one, and these tell the two apart.
namespace torchrepro::python {

// Changes once a watched module at this address has been freed, and differs between classes.
// Any thread may call it without the GIL, for a module that its own frame holds.
uint64_t module_generation(const PyObject* module);

// Watches a module that has been given a name, without keeping it alive. Needs the GIL.
void watch_for_free(PyObject* module);

}  // namespace torchrepro::python
