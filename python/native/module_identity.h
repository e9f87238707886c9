#pragma once

#include <Python.h>

#include <cstdint>

// The recorder looks up an nn.Module's path once, and caches it by the module's address. Python may
// reuse a freed module's address for a new one, and these functions detect that.
namespace torchrepro::python {

// Changes once a watched module at this address has been freed, and differs between classes.
// Any thread may call it without the GIL, for a module that its own frame holds.
uint64_t module_generation(const void* module);

// Watches a module that has been given a name, without keeping it alive. Needs the GIL.
void watch_for_free(PyObject* module);

}  // namespace torchrepro::python
