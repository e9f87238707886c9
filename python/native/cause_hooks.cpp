#include "python/native/cause_hooks.h"

#include <pybind11/stl.h>
#include <torch/csrc/autograd/python_variable.h>

#include <sstream>

#include "python/native/interception.h"
#include "python/native/thread_lines.h"
#include "recorder/interception/autograd_clues.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;

constexpr size_t kMostParametersNamed = 8;

setter original_set_requires_grad = nullptr;
PyCFunctionWithKeywords original_requires_grad_method = nullptr;

// Runs a call that may change whether the tensor requires a gradient.
template <typename Call>
auto watch_for_freezing(PyObject* tensor, const Call& call) {
  const auto is_trainable = [&] { return THPVariable_Unpack(tensor).requires_grad(); };
  const bool was_trainable_weight =
      Py_TYPE(tensor) != reinterpret_cast<PyTypeObject*>(THPVariableClass) && is_trainable();
  const auto result = call();
  if (was_trainable_weight && !is_trainable()) recorder::note_frozen_weight();
  return result;
}

int set_requires_grad(PyObject* tensor, PyObject* value, void* closure) {
  return watch_for_freezing(tensor,
                            [&] { return original_set_requires_grad(tensor, value, closure); });
}

PyObject* call_requires_grad(PyObject* tensor, PyObject* positional, PyObject* keywords) {
  return watch_for_freezing(
      tensor, [&] { return original_requires_grad_method(tensor, positional, keywords); });
}

// Takes the descriptors of `Tensor.requires_grad` and of `Tensor.requires_grad_`.
void listen_for_freezing(py::handle attribute, py::handle method) {
  if (Py_IS_TYPE(attribute.ptr(), &PyGetSetDescr_Type)) {
    original_set_requires_grad = std::exchange(
        reinterpret_cast<PyGetSetDescrObject*>(attribute.ptr())->d_getset->set, set_requires_grad);
  }
  PyMethodDef* definition = definition_of(method.ptr());
  if (definition == nullptr || definition->ml_flags != (METH_VARARGS | METH_KEYWORDS)) return;
  original_requires_grad_method = cast_function<PyCFunctionWithKeywords>(definition->ml_meth);
  definition->ml_meth = cast_function<PyCFunction>(call_requires_grad);
}

// Returns the indices, among the reducer's parameters, that DDP's error lists.
std::vector<size_t> indices_in_reducer_error(const std::string& message) {
  std::vector<size_t> indices;
  for (const std::string_view start :
       {"Parameter at index", "Parameter indices which did not receive grad"}) {
    const size_t at = message.find(start);
    if (at == std::string::npos) continue;
    const size_t list = start.ends_with("grad") ? message.find(':', at) + 1 : at + start.size();
    std::istringstream numbers(message.substr(list));
    for (size_t index = 0; numbers >> index;) indices.push_back(index);
  }
  return indices;
}

// `weights` holds the name and the tensor of each of the reducer's parameters, in its order.
void note_reducer_error(const std::string& message,
                        const std::vector<std::pair<std::string, py::handle>>& weights,
                        bool finds_unused_parameters, bool is_in_reentrant_checkpoint) {
  const bool is_unused = training_error_in(message) == TrainingError::kUnusedParameter;
  ReducerError error{
      .problem = is_unused ? ReducerError::Problem::kUnused : ReducerError::Problem::kReachedTwice,
      .finds_unused_parameters = finds_unused_parameters,
      .is_in_reentrant_checkpoint = is_in_reentrant_checkpoint};
  std::vector<at::Tensor> tensors;
  for (const size_t index : indices_in_reducer_error(message)) {
    if (index >= weights.size()) return;
    if (++error.parameter_count > static_cast<int64_t>(kMostParametersNamed)) continue;
    error.parameters.push_back({weights[index].first});
    tensors.push_back(THPVariable_Unpack(weights[index].second.ptr()));
  }
  if (!tensors.empty()) recorder::note_reducer_error(error, tensors);
}

}  // namespace

void define_cause_hooks(py::module_& module) {
  module.def("listen_for_freezing", &listen_for_freezing);
  module.def("is_out_of_memory",
             [](const std::string& text) { return is_out_of_memory(kind_of_error(text)); });
  module.def("is_reducer_error", [](const std::string& text) {
    return training_error_in(text) >= TrainingError::kUnusedParameter;
  });
  module.def("note_reducer_error", &note_reducer_error);
  module.def("note_tensors_of_job", [](const std::string& error, const py::list& objects) {
    std::vector<at::Tensor> tensors;
    for (const auto object : objects) tensors.push_back(THPVariable_Unpack(object.ptr()));
    recorder::note_tensors_of_job(error, tensors);
  });
  module.def("note_unseen_update", &recorder::note_unseen_update);
  module.def("serve_lines_of_loader_worker", [] { serve_thread_lines(/*is_loader_worker=*/true); });
}

}  // namespace torchrepro::python
