#pragma once

#include <Python.h>

#include "recorder/recorder.h"

// Lets the recorder read Python call stacks. module.cpp passes the result in when a recording
// starts, and the recorder calls it on the thread that runs each op. It takes the GIL only to
// describe a new frame that calls a module, or lies in a notebook's cell or in long code.
namespace torchrepro::python {

recorder::FrameSource frame_source(const Facts& facts);

// As FrameSource::handled_exception gives it.
uint64_t identity_of_exception(const PyObject* exception);

// From a list of (file, function, line, module). Needs the GIL.
std::vector<recorder::SourceLine> source_lines_in(PyObject* list);

// `reader(graph_module, lines_after_def)` gives such a list for a line of code that FX generated.
// It must live for as long as the process.
void read_generated_code_with(PyObject* reader);

}  // namespace torchrepro::python
