#pragma once

#include <pybind11/pybind11.h>

namespace torchrepro::python {

// Patches `run_backward`, the method of autograd's engine that every backward pass from Python
// calls, so that it reports the tensors at which `backward()` begins to the recorder. The method
// stays the same Python object, so neither the job nor Dynamo sees a change.
//
// _common_hooks.py calls this once in each recorded process, with the GIL held.
void listen_for_backward(pybind11::handle method);

}  // namespace torchrepro::python
