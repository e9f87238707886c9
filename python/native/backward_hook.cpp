#include "python/native/backward_hook.h"

#include <torch/csrc/autograd/python_variable.h>

#include "python/native/interception.h"
#include "python/native/leaves.h"
#include "recorder/interception/backward_start.h"
#include "recorder/recorder.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;

PyCFunctionWithKeywords original_run_backward = nullptr;

void note_root(py::handle root) {
  const py::object tensor = local_part_of(root);
  if (THPVariable_Check(tensor.ptr()))
    recorder::note_backward_start(THPVariable_Unpack(tensor.ptr()));
}

PyObject* run_backward(PyObject* engine, PyObject* positional, PyObject* keywords) {
  // Only `backward()` accumulates gradients. `torch.autograd.grad` is skipped, because jobs call it
  // on many values that are not losses.
  static PyObject* const accumulates = PyUnicode_InternFromString("accumulate_grad");
  if (keywords != nullptr && PyDict_GetItem(keywords, accumulates) == Py_True &&
      PyTuple_GET_SIZE(positional) > 0 && PyTuple_Check(PyTuple_GET_ITEM(positional, 0)) &&
      recorder::is_recording()) {
    for (const auto root : py::reinterpret_borrow<py::tuple>(PyTuple_GET_ITEM(positional, 0)))
      note_root(root);
  }
  return original_run_backward(engine, positional, keywords);
}

}  // namespace

void listen_for_backward(py::handle method) {
  PyMethodDef* definition = definition_of(method.ptr());
  if (definition == nullptr || definition->ml_flags != (METH_VARARGS | METH_KEYWORDS)) return;
  original_run_backward = cast_function<PyCFunctionWithKeywords>(definition->ml_meth);
  definition->ml_meth = cast_function<PyCFunction>(run_backward);
}

}  // namespace torchrepro::python
