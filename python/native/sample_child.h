#pragma once

#include <pybind11/pybind11.h>

// Lets a failed process fetch samples again without a trace in its own state: the work is done in a
// forked child, which is killed after a few seconds.
namespace torchrepro::python {

// From now on the collector's questions are answered by `function(question, answer)`, which is
// given two descriptors and runs in such a child.
void serve_sample_requests_in_child(pybind11::object function);

// A base class whose method `dropped_during(type)` is called if an object loses its last reference
// while an exception unwinds the stack. `__del__` cannot see that exception.
pybind11::object make_drop_listener_type();

}  // namespace torchrepro::python
