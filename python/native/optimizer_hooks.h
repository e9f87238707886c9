#pragma once

#include <pybind11/pybind11.h>

namespace torchrepro::python {

// Adds `begin_optimizer` and `end_optimizer` to the extension module. _steps.py calls them with a
// torch.optim.Optimizer around each of its steps, on the job's thread and with the GIL held.
void define_optimizer_hooks(pybind11::module_& module);

}  // namespace torchrepro::python
