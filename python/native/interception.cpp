#include "python/native/interception.h"

#include <array>
#include <string_view>

#include "python/native/raised_exception.h"
#include "recorder/recorder.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;

py::object owned(PyObject* object) { return py::reinterpret_steal<py::object>(object); }

// Sends the call's result or exception to the patch's generator. Returns the generator's return
// value, or raises the call's exception again if `result` is null.
PyObject* finish(PyObject* generator, const py::object& result) {
  RaisedException raised;
  const auto outcome = owned(PyTuple_Pack(2, result ? result.ptr() : Py_None, raised.value()));
  py::object returned;
  if (!outcome || PyIter_Send(generator, outcome.ptr(), &returned.ptr()) == PYGEN_ERROR)
    return nullptr;
  if (result) return returned.release().ptr();
  raised.restore();
  return nullptr;
}

struct Interceptor {
  PyObject base;
  PyObject* original;
  PyObject* around;
  int always;
};

int initialise(Interceptor* self, PyObject* arguments, PyObject* keywords) {
  static std::array<const char*, 4> names = {"original", "around", "always"};
  PyObject* original = nullptr;
  PyObject* around = nullptr;
  if (PyArg_ParseTupleAndKeywords(arguments, keywords, "OO|p", const_cast<char**>(names.data()),
                                  &original, &around, &self->always) == 0) {
    return -1;
  }
  Py_XSETREF(self->original, Py_NewRef(original));
  Py_XSETREF(self->around, Py_NewRef(around));
  return 0;
}

int traverse(Interceptor* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(self->original);
  Py_VISIT(self->around);
  return 0;
}

int clear(Interceptor* self) {
  Py_CLEAR(self->original);
  Py_CLEAR(self->around);
  return 0;
}

void deallocate(Interceptor* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  clear(self);
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* parts_of(Interceptor* self, void* /*closure*/) {
  if (self->original == nullptr) return PyErr_Format(PyExc_TypeError, "the interceptor is empty");
  return PyTuple_Pack(3, self->original, self->around, self->always != 0 ? Py_True : Py_False);
}

// Binds the interceptor to an instance when it is found in a class, as Python binds a function.
PyObject* bind(PyObject* self, PyObject* instance, PyObject* /*type*/) {
  return instance == nullptr || instance == Py_None ? Py_NewRef(self)
                                                    : PyMethod_New(self, instance);
}

PyObject* call_native(PyObject* around, PyObject* original, PyObject* instance) {
  try {
    return reinterpret_cast<NativeAround>(PyCapsule_GetPointer(around, nullptr))(original,
                                                                                 instance);
  } catch (py::error_already_set& error) {
    error.restore();
    return nullptr;
  }
}

PyObject* call_interceptor(Interceptor* self, PyObject* arguments, PyObject* keywords) {
  const auto [base, original, around, always] = *self;
  if (original == nullptr) return PyErr_Format(PyExc_TypeError, "the interceptor is empty");
  const auto call = [&](PyObject* function) {
    return PyObject_Call(function, arguments, keywords);
  };
  if (always == 0 && !recorder::is_recording()) return call(original);
  if (PyCapsule_CheckExact(around)) {
    const bool fits = PyTuple_GET_SIZE(arguments) == 1 && keywords == nullptr;
    return fits ? call_native(around, original, PyTuple_GET_ITEM(arguments, 0)) : call(original);
  }
  const auto generator = owned(call(around));
  if (!generator) {
    // If the arguments do not fit the patch, let the original raise its own TypeError.
    if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) return nullptr;
    PyErr_Clear();
    return call(original);
  }
  py::object yielded;
  const auto sent = PyIter_Send(generator.ptr(), Py_None, &yielded.ptr());
  if (sent == PYGEN_ERROR) return nullptr;
  return sent == PYGEN_RETURN ? call(original) : finish(generator.ptr(), owned(call(original)));
}

// Calls the listener and discards its errors, which must not change how the job ends.
void notify(PyObject* listener, PyObject* argument) {
  if (!owned(PyObject_CallFunctionObjArgs(listener, argument, nullptr))) PyErr_Clear();
}

using FastCall = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t);
FastCall original_exit = nullptr;
PyObject* exit_listener = nullptr;

PyObject* exit_with_notice(PyObject* module, PyObject* const* arguments, Py_ssize_t count) {
  notify(exit_listener, count == 1 ? arguments[0] : Py_None);
  return original_exit(module, arguments, count);
}

// Notifies the listener of an uncaught exception. If a Python frame is still running, the event
// comes from code that prints an error and continues, such as a GUI's event loop, and is ignored.
int on_audit_event(const char* event, PyObject* arguments, void* listener) {
  if (std::string_view(event) == "sys.excepthook" && PyEval_GetFrame() == nullptr &&
      PyTuple_Size(arguments) == 4) {
    notify(static_cast<PyObject*>(listener), PyTuple_GetItem(arguments, 2));
  }
  return 0;
}

}  // namespace

py::object make_interceptor_type() {
  static std::array<PyGetSetDef, 2> attributes = {
      {{"_interception", cast_function<getter>(parts_of)}, {}}};
  static std::array<PyType_Slot, 8> slots = {
      {{Py_tp_init, reinterpret_cast<void*>(initialise)},
       {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
       {Py_tp_clear, reinterpret_cast<void*>(clear)},
       {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
       {Py_tp_getset, attributes.data()},
       {Py_tp_descr_get, reinterpret_cast<void*>(bind)},
       {Py_tp_call, reinterpret_cast<void*>(call_interceptor)},
       {}}};
  static PyType_Spec spec = {"torchrepro._native.Interceptor", sizeof(Interceptor), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
                             slots.data()};
  return owned(PyType_FromSpec(&spec));
}

py::object make_native_around(NativeAround around) {
  return owned(PyCapsule_New(reinterpret_cast<void*>(around), nullptr, nullptr));
}

void listen_for_exit(py::object listener) {
  PyObject* exit = PySys_GetObject("exit");
  // Do nothing if sys.exit is patched already, or if the job has replaced it.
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
