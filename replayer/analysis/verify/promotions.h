#pragma once

#include "formats/trace.h"

// A kernel converts its operands to one dtype before it computes. So `x == 0.3` is true for the
// float32 that is nearest to 0.3, although the two numbers differ in float64. The reference uses
// this file to accept such results. It runs kernels, so use it only in a child process.
namespace torchrepro::analysis {

// Returns copies of a case whose operands are rounded as a kernel may round them. One copy rounds
// to the dtype of the op's tensors, and another rounds to float32. The rounded operands are
// numbers, zero-dimensional float tensors, and the integer tensors of elementwise ops. The result
// of any copy counts as correct.
std::vector<Capture> with_promoted_operands(const Capture& ops);

}  // namespace torchrepro::analysis
