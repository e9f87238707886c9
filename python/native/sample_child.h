#pragma once

#include <pybind11/pybind11.h>

// Lets a failed process fetch samples again without changing its own state. The work runs in a
// forked child, which is killed after a few seconds. _common_hooks.py and _recent_batches.py use
// this code in the job's process, with the GIL held.
namespace torchrepro::python {

// Registers `function(request_file, response_file)` to serve the collector's sample requests. The
// function runs in the forked child, and its arguments are file descriptors.
void serve_sample_requests_in_child(pybind11::object function);

// Creates a base class that calls its method `dropped_during(exception_type)` if an object loses
// its last reference while an exception unwinds the stack. `__del__` cannot see that exception.
pybind11::object make_drop_listener_type();

}  // namespace torchrepro::python
