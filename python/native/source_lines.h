#pragma once

#include "recorder/recorder.h"

// Lets the recorder read Python call stacks. module.cpp passes the result in when a recording
// starts, and the recorder calls it on the thread that runs each op. It takes the GIL only to
// describe a new frame that calls a module or lies in a notebook's cell.
namespace torchrepro::python {

recorder::FrameSource frame_source();

}  // namespace torchrepro::python
