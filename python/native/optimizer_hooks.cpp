#include "python/native/optimizer_hooks.h"

#include <c10/util/hash.h>
#include <torch/csrc/autograd/python_variable.h>

#include <cmath>

#include "python/native/interception.h"
#include "python/native/leaves.h"
#include "python/native/optimizer_history.h"
#include "recorder/interception/autograd_clues.h"
#include "recorder/interception/gradient_check.h"
#include "recorder/recorder.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;

struct OptimizerFacts {
  uint64_t key = 0;
  // The largest among the groups. A rate that is a tensor is ignored, since reading it could wait
  // for a device.
  double learning_rate = NAN;
};

template <typename Visit>
void for_each_group(PyObject* optimizer, const Visit& visit) {
  static PyObject* const groups_name = PyUnicode_InternFromString("param_groups");
  const auto groups = py::reinterpret_steal<py::object>(PyObject_GetAttr(optimizer, groups_name));
  if (groups && is_sequence(groups)) {
    for (PyObject* group : items_of(groups)) {
      if (PyDict_Check(group)) visit(group);
    }
  }
  PyErr_Clear();  // The groups may be missing, or an integer rate may be too large for a double.
}

template <typename Visit>
void for_each_weight(PyObject* optimizer, const Visit& visit) {
  static PyObject* const weights_name = PyUnicode_InternFromString("params");
  for_each_group(optimizer, [&](PyObject* group) {
    PyObject* weights = PyDict_GetItem(group, weights_name);
    if (weights == nullptr || !is_sequence(weights)) return;
    for (PyObject* weight : items_of(weights)) {
      if (THPVariable_Check(weight)) visit(weight);
    }
  });
}

// DeepSpeed calls one optimizer once for each parameter group, and hides the other groups
// meanwhile. So the key comes from the first weight as well as from the optimizer.
OptimizerFacts facts_of_optimizer(PyObject* optimizer) {
  static PyObject* const rate_name = PyUnicode_InternFromString("lr");
  static PyObject* const weights_name = PyUnicode_InternFromString("params");
  OptimizerFacts found;
  const PyObject* first_weight = nullptr;
  for_each_group(optimizer, [&](PyObject* group) {
    PyObject* weights = PyDict_GetItem(group, weights_name);
    if (first_weight == nullptr && weights != nullptr && is_sequence(weights) &&
        !items_of(weights).empty()) {
      first_weight = items_of(weights).front();
    }
    PyObject* rate = PyDict_GetItem(group, rate_name);
    if (rate != nullptr && is_number(rate))
      found.learning_rate = std::fmax(found.learning_rate, PyFloat_AsDouble(rate));
  });
  found.key = c10::get_hash(reinterpret_cast<uintptr_t>(optimizer),
                            reinterpret_cast<uintptr_t>(first_weight));
  return found;
}

PyObject* begin_optimizer(PyObject* /*module*/, PyObject* optimizer) {
  const auto [key, learning_rate] = facts_of_optimizer(optimizer);
  note_optimizer_values(optimizer, recorder::begin_optimizer(key, learning_rate));
  Py_RETURN_NONE;
}

at::Tensor local_gradient(const at::Tensor& gradient) {
  const auto local = local_part_of(py::reinterpret_steal<py::object>(THPVariable_Wrap(gradient)));
  return THPVariable_Check(local.ptr()) ? THPVariable_Unpack(local.ptr()) : gradient;
}

// Takes the optimizer, and whether its `step` is sure to apply the gradients as they are.
PyObject* check_before_update(PyObject* /*module*/, PyObject* const* arguments,
                              Py_ssize_t /*count*/) {
  std::vector<at::Tensor> gradients;
  for_each_weight(arguments[0], [&](PyObject* weight) {
    if (!THPVariable_Unpack(weight).is_leaf()) return;
    const at::Tensor& gradient = THPVariable_Unpack(weight).grad();
    if (!gradient.defined()) return;
    gradients.push_back(THPVariable_CheckExact(weight) ? gradient : local_gradient(gradient));
  });
  // The optimizer's kernels may bypass the dispatcher, and its step may clear the gradients.
  if (!gradients.empty()) recorder::note_unseen_update();
  {
    const py::gil_scoped_release released;
    recorder::check_before_update(gradients, arguments[1] == Py_True);
  }
  Py_RETURN_NONE;
}

std::vector<at::Tensor> weights_of(py::handle optimizers) {
  std::vector<at::Tensor> weights;
  for (const py::handle optimizer : optimizers) {
    for_each_weight(optimizer.ptr(),
                    [&](PyObject* weight) { weights.push_back(THPVariable_Unpack(weight)); });
  }
  return weights;
}

PyObject* end_optimizer(PyObject* /*module*/, PyObject* optimizer) {
  const auto find = [](const char* objects) -> py::object {
    return py::module_::import("torchrepro._causes").attr(objects)();
  };
  recorder::check_learning([&] { return weights_of(py::make_tuple(py::handle(optimizer))); },
                           [&] { return weights_of(find("optimizers")); },
                           [&] {
                             std::vector<at::Tensor> weights;
                             for (const py::handle one : find("trainable_parameters"))
                               weights.push_back(THPVariable_Unpack(one.ptr()));
                             return weights;
                           });
  recorder::end_optimizer(facts_of_optimizer(optimizer).key);
  Py_RETURN_NONE;
}

}  // namespace

void define_optimizer_hooks(py::module_& module) {
  // Every step calls these functions, and pybind11's dispatch would cost more than their work.
  static std::array<PyMethodDef, 4> methods = {
      {{"begin_optimizer", begin_optimizer, METH_O},
       {"end_optimizer", end_optimizer, METH_O},
       {"check_before_update", cast_function<PyCFunction>(check_before_update), METH_FASTCALL},
       {}}};
  if (PyModule_AddFunctions(module.ptr(), methods.data()) != 0) throw py::error_already_set();
}

}  // namespace torchrepro::python
