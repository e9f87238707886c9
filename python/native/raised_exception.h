#pragma once

#include <pybind11/pybind11.h>

namespace torchrepro::python {

// Takes the exception that is being raised out of the thread's state, so that a patch can call
// Python before it restores the exception. Needs the GIL.
class RaisedException {
 public:
  RaisedException() {
    PyErr_Fetch(&type_.ptr(), &value_.ptr(), &traceback_.ptr());
    PyErr_NormalizeException(&type_.ptr(), &value_.ptr(), &traceback_.ptr());
    if (traceback_) PyException_SetTraceback(value_.ptr(), traceback_.ptr());
  }

  // Returns the exception, or None if none was being raised.
  [[nodiscard]] PyObject* value() const { return value_ ? value_.ptr() : Py_None; }

  void restore() {
    PyErr_Restore(type_.release().ptr(), value_.release().ptr(), traceback_.release().ptr());
  }

 private:
  pybind11::object type_;
  pybind11::object value_;
  pybind11::object traceback_;
};

}  // namespace torchrepro::python
