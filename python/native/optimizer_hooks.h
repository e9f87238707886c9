#pragma once

#include <pybind11/pybind11.h>

namespace torchrepro::python {

// Adds `begin_optimizer` and `end_optimizer` to the module. Each takes a torch.optim.Optimizer.
void define_optimizer_hooks(pybind11::module_& module);

}  // namespace torchrepro::python
