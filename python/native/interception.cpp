#include "python/native/interception.h"

#include <string_view>

#include "recorder/recorder.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;

py::object owned(PyObject* object) { return py::reinterpret_steal<py::object>(object); }

// The exception that is being raised, taken out of the thread until it is restored.
class Raised {
 public:
  Raised() {
    PyErr_Fetch(&type_.ptr(), &value_.ptr(), &traceback_.ptr());
    PyErr_NormalizeException(&type_.ptr(), &value_.ptr(), &traceback_.ptr());
    if (traceback_) PyException_SetTraceback(value_.ptr(), traceback_.ptr());
  }

  [[nodiscard]] PyObject* value() const { return value_ ? value_.ptr() : Py_None; }

  void restore() {
    PyErr_Restore(type_.release().ptr(), value_.release().ptr(), traceback_.release().ptr());
  }

 private:
  py::object type_;
  py::object value_;
  py::object traceback_;
};

// Returns what the generator returns once it has been sent the outcome of the call.
PyObject* finish(PyObject* generator, const py::object& result) {
  Raised raised;
  const auto outcome = owned(PyTuple_Pack(2, result ? result.ptr() : Py_None, raised.value()));
  py::object answer;
  if (!outcome || PyIter_Send(generator, outcome.ptr(), &answer.ptr()) == PYGEN_ERROR)
    return nullptr;
  if (result) return answer.release().ptr();
  raised.restore();
  return nullptr;
}

PyObject* call_interceptor(PyObject* /*module*/, PyObject* const* all, Py_ssize_t count,
                           PyObject* keywords) {
  static PyObject* const name = PyUnicode_InternFromString("_interception");
  if (count == 0) return PyErr_Format(PyExc_TypeError, "an interceptor is needed");
  const auto parts = owned(PyObject_GetAttr(all[0], name));
  PyObject* original = nullptr;
  PyObject* around = nullptr;
  int always = 0;
  if (!parts || PyArg_ParseTuple(parts.ptr(), "OOp", &original, &around, &always) == 0)
    return nullptr;
  const auto call = [&](PyObject* function) {
    return PyObject_Vectorcall(function, all + 1, count - 1, keywords);
  };
  if (always == 0 && !recorder::is_recording()) return call(original);
  const auto generator = owned(call(around));
  if (!generator) {
    // The arguments do not fit. The original says so in its own words.
    if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) return nullptr;
    PyErr_Clear();
    return call(original);
  }
  py::object yielded;
  const auto sent = PyIter_Send(generator.ptr(), Py_None, &yielded.ptr());
  if (sent == PYGEN_ERROR) return nullptr;
  return sent == PYGEN_RETURN ? call(original) : finish(generator.ptr(), owned(call(original)));
}

// Our own trouble must not change how the job ends.
void notify(PyObject* listener, PyObject* argument) {
  if (!owned(PyObject_CallFunctionObjArgs(listener, argument, nullptr))) PyErr_Clear();
}

using FastCall = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t);
FastCall original_exit = nullptr;
PyObject* exit_listener = nullptr;

PyObject* exit_with_notice(PyObject* module, PyObject* const* arguments, Py_ssize_t count) {
  notify(exit_listener, nullptr);
  return original_exit(module, arguments, count);
}

// Code that prints an error and goes on, such as a GUI's event loop, has frames below it.
int on_audit_event(const char* event, PyObject* arguments, void* listener) {
  if (std::string_view(event) == "sys.excepthook" && PyEval_GetFrame() == nullptr &&
      PyTuple_Size(arguments) == 4) {
    notify(static_cast<PyObject*>(listener), PyTuple_GetItem(arguments, 2));
  }
  return 0;
}

}  // namespace

py::object make_interceptor_call() {
  static PyMethodDef method = {"__call__", cast_function<PyCFunction>(call_interceptor),
                               METH_FASTCALL | METH_KEYWORDS, nullptr};
  return owned(PyInstanceMethod_New(owned(PyCFunction_New(&method, nullptr)).ptr()));
}

void listen_for_exit(py::object listener) {
  PyObject* exit = PySys_GetObject("exit");
  // A job that has put a function of its own there is left alone.
  if (exit_listener != nullptr || exit == nullptr || !PyCFunction_CheckExact(exit) ||
      PyCFunction_GET_FLAGS(exit) != METH_FASTCALL) {
    return;
  }
  auto* function = reinterpret_cast<PyCFunctionObject*>(exit);
  static PyMethodDef method = *function->m_ml;
  exit_listener = listener.release().ptr();
  original_exit = cast_function<FastCall>(method.ml_meth);
  method.ml_meth = cast_function<PyCFunction>(exit_with_notice);
  function->m_ml = &method;
}

void listen_for_uncaught(py::object listener) {
  if (PySys_AddAuditHook(on_audit_event, listener.release().ptr()) != 0)
    throw py::error_already_set();
}

}  // namespace torchrepro::python
