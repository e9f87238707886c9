#pragma once

#include <pybind11/pybind11.h>

// Runs torchrepro's Python code when the job calls certain functions, without putting a torchrepro
// frame on the job's stack. The job's tracebacks and the lines of its warnings therefore stay the
// same. The package's Python modules use this in the job's process, with the GIL held.
namespace torchrepro::python {

// Creates the base class of _patching.Interceptor. _patching.py describes how a patch works.
pybind11::object make_interceptor_type();

// A patch in C++, for a method without arguments that runs too often for a patch in Python. The
// patch calls `original` itself, and returns a new reference, or null with an exception set. The
// only C++ exception that it may throw is error_already_set.
using NativeAround = PyObject* (*)(PyObject* original, PyObject* instance);

// Wraps the patch in an object that an Interceptor accepts as its `around`.
pybind11::object make_native_around(NativeAround around);

// Has `listener` called without arguments before each sys.exit. sys.exit stays the same object.
void listen_for_exit(pybind11::object listener);

// Has `listener` called with each uncaught exception, before sys.excepthook runs. It uses an audit
// hook, so sys.excepthook stays unchanged.
void listen_for_uncaught(pybind11::object listener);

// Returns the definition of a function or a method that is written in C, or null for other objects.
inline PyMethodDef* definition_of(PyObject* function) {
  if (PyCFunction_Check(function)) return reinterpret_cast<PyCFunctionObject*>(function)->m_ml;
  if (Py_IS_TYPE(function, &PyMethodDescr_Type))
    return reinterpret_cast<PyMethodDescrObject*>(function)->d_method;
  return nullptr;
}

// Casts between function pointer types. A PyMethodDef stores every signature as one type.
template <typename To, typename From>
To cast_function(From function) {
  return reinterpret_cast<To>(reinterpret_cast<void (*)()>(function));
}

}  // namespace torchrepro::python
