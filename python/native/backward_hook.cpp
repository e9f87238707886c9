#include "python/native/backward_hook.h"

#include <torch/csrc/autograd/python_cpp_function.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "python/native/interception.h"
#include "python/native/leaves.h"
#include "python/native/thread_lines.h"
#include "recorder/interception/autograd_clues.h"
#include "recorder/interception/backward_start.h"
#include "recorder/recorder.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;
using recorder::SavedTensors;

PyCFunctionWithKeywords original_run_backward = nullptr;

std::vector<at::Tensor> tensors_among_roots(py::handle roots) {
  std::vector<at::Tensor> tensors;
  for (PyObject* root : items_of(roots)) {
    const py::object tensor = local_part_of(root);
    if (THPVariable_Check(tensor.ptr())) tensors.push_back(THPVariable_Unpack(tensor.ptr()));
  }
  return tensors;
}

// Only a node's Python object lists the node's saved tensors. Each attribute `_raw_saved_NAME` has
// a twin that unpacks the tensor, and so raises the error that the engine has met.
SavedTensors read_saved_tensors(const std::shared_ptr<torch::autograd::Node>& node) {
  constexpr std::string_view kRaw = "_raw_saved_";
  const auto object = py::reinterpret_steal<py::object>(torch::autograd::functionToPyObject(node));
  if (!object) throw py::error_already_set();
  for (const auto attribute :
       py::reinterpret_steal<py::list>(PyObject_Dir(py::type::handle_of(object).ptr()))) {
    const auto name = attribute.cast<std::string>();
    if (!name.starts_with(kRaw)) continue;
    std::vector<at::Tensor> tensors;
    try {
      const py::object raw = object.attr(attribute);
      bool has_hooks = false;
      for (const auto one : is_sequence(raw) ? py::tuple(raw) : py::tuple(py::make_tuple(raw))) {
        const auto data = one.cast<const torch::autograd::SavedVariable&>().get_raw_data();
        has_hooks |= !data;
        if (data) tensors.push_back(*data);
      }
      // A hook may run the job's code, as a checkpoint does.
      if (has_hooks) continue;
      const auto twin = name.substr(kRaw.find('_', 1));
      py::object(object.attr(py::hasattr(py::type::handle_of(object), twin.c_str())
                                 ? twin.c_str()
                                 : twin.c_str() + 1));
    } catch (const py::error_already_set& error) {
      const std::string message = py::str(error.value());
      // Of several tensors, the error names the version of the changed one.
      std::erase_if(tensors, [&](const at::Tensor& one) {
        return !one.defined() || message.find("is at version " + std::to_string(one._version()) +
                                              ";") == std::string::npos;
      });
      return {training_error_in(message), tensors.size() == 1 ? tensors[0] : at::Tensor()};
    }
  }
  return {};
}

void examine_error(py::handle roots) {
  py::error_scope raised;
  PyErr_NormalizeException(&raised.type, &raised.value, &raised.trace);
  try {
    const TrainingError error = training_error_in(std::string(py::str(raised.value)));
    if (error == TrainingError::kNone || error >= TrainingError::kUnusedParameter) return;
    recorder::note_autograd_error(error, tensors_among_roots(roots), [](const auto& node) {
      try {
        return read_saved_tensors(node);
      } catch (const std::exception&) {
        return SavedTensors();
      }
    });
  } catch (const std::exception&) {
    PyErr_Clear();  // Discard our error. `raised` restores the job's error.
  }
}

PyObject* run_backward(PyObject* engine, PyObject* positional, PyObject* keywords) {
  if (PyTuple_GET_SIZE(positional) == 0 || !PyTuple_Check(PyTuple_GET_ITEM(positional, 0)) ||
      !recorder::is_recording()) {
    return original_run_backward(engine, positional, keywords);
  }
  PyObject* roots = PyTuple_GET_ITEM(positional, 0);
  // Only `backward()` accumulates gradients. `torch.autograd.grad` is skipped, because jobs call it
  // on many values that are not losses.
  static PyObject* const accumulates = PyUnicode_InternFromString("accumulate_grad");
  if (keywords != nullptr && PyDict_GetItem(keywords, accumulates) == Py_True) {
    serve_thread_lines(/*is_loader_worker=*/false);
    for (const at::Tensor& root : tensors_among_roots(roots)) recorder::note_backward_start(root);
  }
  recorder::note_backward_call();
  PyObject* result = original_run_backward(engine, positional, keywords);
  if (result == nullptr) examine_error(roots);
  return result;
}

}  // namespace

void listen_for_backward(py::handle method) {
  PyMethodDef* definition = definition_of(method.ptr());
  if (definition == nullptr || definition->ml_flags != (METH_VARARGS | METH_KEYWORDS)) return;
  original_run_backward = cast_function<PyCFunctionWithKeywords>(definition->ml_meth);
  definition->ml_meth = cast_function<PyCFunction>(run_backward);
}

}  // namespace torchrepro::python
