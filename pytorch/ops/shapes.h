#pragma once

#include "formats/trace.h"

namespace torchrepro::ops {

// Some backward kernels assume that autograd gave them consistent shapes, and read out of bounds
// otherwise. Returns false for such a call. The minimizer checks single-op candidates with this
// before it replays them, since their failure would be a new bug, not the recorded one.
bool has_agreeing_shapes(const Capture& capture, const Op& op);

}  // namespace torchrepro::ops
