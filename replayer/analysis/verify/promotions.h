#pragma once

#include "formats/trace.h"

// A kernel converts its operands to one dtype before it computes. So `x == 0.3` is true for the
// float32 that is nearest to 0.3, although the two numbers differ in float64. Use this in a child
// process: it runs kernels.
namespace torchrepro::analysis {

// Copies of a case in which each number, each tensor with no dimensions, and each integer tensor
// that meets a float has been rounded as a kernel may round it: to the dtype of the op's tensors,
// and to float32 where that dtype is narrower. The result of any of them is right too.
std::vector<Capture> with_promoted_operands(const Capture& ops);

}  // namespace torchrepro::analysis
