#pragma once

#include "formats/trace.h"

// Some backward kernels assume that autograd gave them consistent shapes, and otherwise read out of
// bounds. The minimizer checks a candidate with this function before it replays the candidate,
// because such a crash would be a new failure, and not the recorded failure.
namespace torchrepro::ops {

// Returns false if the call has inconsistent shapes that its kernel would not reject.
bool has_agreeing_shapes(const Capture& capture, const Op& op);

}  // namespace torchrepro::ops
