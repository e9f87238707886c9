#pragma once

#include "pytorch/ops/graph_calls.h"

// A CPU replay cannot draw a device's random numbers, but dropout keeps its mask for the backward
// pass. With that mask, a replay can compute dropout's output for any input.
namespace torchrepro::ops {

struct MaskedDropout {
  View mask;
  View output;
  BoundCall call;  // Computes the output from the op's input and the mask.
};

// Returns nothing unless the op is a dropout that has drawn a mask.
std::optional<MaskedDropout> with_known_mask(const Capture& capture, const Op& op);

}  // namespace torchrepro::ops
