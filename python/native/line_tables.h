#pragma once

#include <Python.h>

#include <string>

// Looks up line numbers and statements for source_lines.cpp, on the thread that runs an op.
// Python's own lookups start from the top of a function or a notebook cell each time, so long code
// would take quadratic time. These functions keep an index instead.
namespace torchrepro::python {

// Returns whether `line_in_long_code` is faster for this code than PyCode_Addr2Line. Needs no GIL.
bool is_long(const PyCodeObject* code);

// Returns the line of the instruction at a byte offset. Needs the GIL, and runs no Python code.
int line_in_long_code(PyCodeObject* code, int offset);

// Returns the statement at a line of a notebook cell, or "". It reads linecache, where IPython and
// doctest leave the source that they run. Needs the GIL, and runs no Python code.
std::string statement_in_cell(PyObject* file, int line);

}  // namespace torchrepro::python
