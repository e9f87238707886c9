#pragma once

#include "formats/trace.h"

namespace torchrepro::ops {

// Some backward kernels trust autograd to give them shapes that agree, and read out of bounds if
// they do not. Returns false for such a call: its failure would be a new bug, not the recorded one.
bool has_agreeing_shapes(const Capture& capture, const Op& op);

}  // namespace torchrepro::ops
