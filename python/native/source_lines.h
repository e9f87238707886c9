#pragma once

#include <Python.h>

#include "recorder/recorder.h"

// Lets the recorder read Python call stacks. module.cpp passes a FrameSource to the recorder when a
// recording starts, and the recorder calls it on the thread that runs each op. The GIL is taken
// only to describe a new frame that calls a module, or that is in a notebook cell, in very long
// code or in code that FX generated.
namespace torchrepro::python {

// Returns the functions that read the stack. `facts` gives the folder of the standard library.
recorder::FrameSource frame_source(const Facts& facts);

// Returns the number that identifies the exception in RawStack::handled_exception, or 0 for None.
uint64_t identity_of_exception(const PyObject* exception);

// Converts a Python list of (file, function, line, module path). Needs the GIL.
std::vector<recorder::SourceLine> source_lines_in(PyObject* list);

// Registers `reader(graph_module, lines_after_def)`, which returns such a list for a line of code
// that FX generated. The reader must live for as long as the process.
void read_generated_code_with(PyObject* reader);

}  // namespace torchrepro::python
