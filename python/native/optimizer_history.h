#pragma once

#include <pybind11/pybind11.h>

// Remembers the plain Python values of each optimizer, such as its learning rates and step counts,
// for its latest calls. The host runs ahead of a device, so after a device fault these values may
// belong to a later step than the device's tensors do. The history keeps no tensor and no optimizer
// alive. Every function needs the GIL.
namespace torchrepro::python {

// Call this before the optimizer's step. `finished` is the number of training steps before.
void note_optimizer_values(PyObject* optimizer, int64_t finished);

// Returns the living optimizers that have been called, in the order of their first calls.
pybind11::list used_optimizers();

// Returns the values that the optimizer had before its first call after `finished` steps, as a list
// of (id of a dict, key, value), then the number of parameters that had a state, and then the
// number of groups. Returns None if there was no such call, since the present values are then the
// right ones. Throws LookupError if the call is no longer remembered.
pybind11::object optimizer_values_at(pybind11::handle optimizer, int64_t finished);

// Returns in how many of the first `finished` steps the optimizer was called.
int64_t optimizer_steps_before(pybind11::handle optimizer, int64_t finished);

// Returns whether the optimizer's first weight has other memory than at the optimizer's last call,
// as it has after `weight.data = average`.
bool has_swapped_weights(pybind11::handle optimizer);

// Returns whether the job has freed an optimizer that it used both before and after this moment.
bool has_freed_optimizer_in_use_at(int64_t finished);

}  // namespace torchrepro::python
