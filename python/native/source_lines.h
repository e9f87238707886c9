#pragma once

#include "recorder/recorder.h"

namespace torchrepro::python {

recorder::FrameSource frame_source();

}  // namespace torchrepro::python
