#include "python/native/function_hook.h"

#include <torch/csrc/autograd/python_variable.h>

#include "python/native/interception.h"
#include "recorder/interception/function_calls.h"
#include "recorder/recorder.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;
using recorder::OpenFunctionCall;

PyCFunction original_apply = nullptr;

OpenFunctionCall::Tensors tensors_in_call(PyObject* arguments) {
  OpenFunctionCall::Tensors tensors;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(arguments); ++i) {
    PyObject* argument = PyTuple_GET_ITEM(arguments, i);
    if (THPVariable_Check(argument))
      tensors.emplace_back(THPVariable_Unpack(argument).unsafeGetTensorImpl(), i);
  }
  return tensors;
}

const char* name_of_class(PyObject* type) { return reinterpret_cast<PyTypeObject*>(type)->tp_name; }

PyObject* apply_function(PyObject* type, PyObject* arguments) {
  if (!recorder::is_recording()) return original_apply(type, arguments);
  const OpenFunctionCall call(name_of_class(type), /*is_backward=*/false,
                              tensors_in_call(arguments));
  return original_apply(type, arguments);
}

// The C function is replaced, and not the Python method, which torch.compile recognizes by
// identity.
void listen_for_apply(py::handle method) {
  PyMethodDef* definition = definition_of(method.ptr());
  if (definition == nullptr || definition->ml_flags != (METH_CLASS | METH_VARARGS)) return;
  original_apply = std::exchange(definition->ml_meth, apply_function);
}

}  // namespace

void define_function_hooks(py::module_& module) {
  module.def("listen_for_apply", &listen_for_apply);
  py::class_<OpenFunctionCall>(module, "BackwardCall")
      .def(py::init([](const py::type& function, const py::tuple& gradients) {
        return std::make_unique<OpenFunctionCall>(
            name_of_class(function.ptr()), /*is_backward=*/true, tensors_in_call(gradients.ptr()));
      }))
      .def("end", &OpenFunctionCall::end);
}

}  // namespace torchrepro::python
