#pragma once

#include <pybind11/pybind11.h>

namespace torchrepro::python {

// Puts a C function in front of `run_backward`, the method of autograd's engine that every backward
// pass from Python goes through. It tells the recorder at which tensors `backward()` begins. The
// method stays the same object, so neither the job nor Dynamo sees a change. Call it once.
void listen_for_backward(pybind11::handle method);

}  // namespace torchrepro::python
