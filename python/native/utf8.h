#pragma once

#include <Python.h>

#include <string>

namespace torchrepro::python {

// Converts a Python str to UTF-8 without the GIL, for code that describes frames inside an op. The
// caller keeps the str alive. PyUnicode_AsUTF8 is unsuitable because it may allocate, which needs
// the GIL.
inline std::string utf8_of(PyObject* text) {
  std::string out;
  const auto put = [&](uint32_t byte) { out += static_cast<char>(byte); };
  for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text); ++i) {
    const uint32_t point = PyUnicode_READ_CHAR(text, i);
    // Python represents an undecodable byte of a file name as a surrogate from U+DC80 to U+DCFF.
    if (point < 0x80 || (point >= 0xdc80 && point <= 0xdcff)) {
      put(point & 0xffU);
      continue;
    }
    const unsigned tails = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    put((0xff80U >> tails & 0xffU) | point >> (6 * tails));
    for (unsigned tail = tails; tail-- > 0;) put(0x80U | (point >> (6 * tail) & 0x3fU));
  }
  return out;
}

}  // namespace torchrepro::python
