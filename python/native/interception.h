#pragma once

#include <pybind11/pybind11.h>

// Runs our Python code when the job calls certain functions, and leaves no frame of ours on the
// job's stack meanwhile. So its tracebacks, and the lines of its warnings, stay as they were. All
// of it needs the GIL.
namespace torchrepro::python {

// The base class of _patching.Interceptor, which describes the protocol.
pybind11::object make_interceptor_type();

// Code around a method with no arguments, for one that runs so often that Python would cost too
// much. It calls `original` itself, and returns as a function of Python's C API does. It may
// throw error_already_set, and nothing else.
using NativeAround = PyObject* (*)(PyObject* original, PyObject* instance);

// An Interceptor takes the result as its `around`.
pybind11::object make_native_around(NativeAround around);

// Has `listener` called with no arguments before each sys.exit, which stays the same object.
void listen_for_exit(pybind11::object listener);

// Has `listener` called with each exception that nothing has caught, before sys.excepthook, which
// stays as it is.
void listen_for_uncaught(pybind11::object listener);

// The definition of a function or a method that is written in C. Null for any other object.
inline PyMethodDef* definition_of(PyObject* function) {
  if (PyCFunction_Check(function)) return reinterpret_cast<PyCFunctionObject*>(function)->m_ml;
  if (Py_IS_TYPE(function, &PyMethodDescr_Type))
    return reinterpret_cast<PyMethodDescrObject*>(function)->d_method;
  return nullptr;
}

// A PyMethodDef holds functions of all signatures as one type.
template <typename To, typename From>
To cast_function(From function) {
  return reinterpret_cast<To>(reinterpret_cast<void (*)()>(function));
}

}  // namespace torchrepro::python
