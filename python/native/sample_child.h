#pragma once

#include <pybind11/pybind11.h>

// Lets a failed process answer the collector without changing its own state. The work runs in a
// forked child, which is killed after a few seconds. _common_hooks.py and _recent_batches.py use
// this code in the job's process, with the GIL held.
namespace torchrepro::python {

// Registers the functions that serve the collector's requests about the samples and about the
// training state. Each runs in the forked child, and takes the descriptors of the request's file
// and of the response's file. `on_device_fault` runs in the job, soon after a device is found dead.
void serve_requests_in_child(pybind11::object about_samples, pybind11::object about_state,
                             pybind11::object on_device_fault);

// Creates a base class that calls its method `dropped_during(exception_type)` if an object loses
// its last reference while an exception unwinds the stack. `__del__` cannot see that exception.
pybind11::object make_drop_listener_type();

}  // namespace torchrepro::python
