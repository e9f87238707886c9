#pragma once

#include <Python.h>

#include <string>

// Looks up lines for source_lines.cpp. Python's own ways start from the top of a function or a cell
// each time, which makes a long one cost the square of its length, so these keep an index.
namespace torchrepro::python {

// Whether `line_in_long_code` is faster for this code than PyCode_Addr2Line. Needs no GIL.
bool is_long(const PyCodeObject* code);

// These need the GIL, and run no Python code.
int line_in_long_code(PyCodeObject* code, int offset);

// IPython and doctest leave the source of what they run in linecache.
std::string statement_in_cell(PyObject* file, int line);

}  // namespace torchrepro::python
