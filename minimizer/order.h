#pragma once

#include "formats/trace.h"

// Defines which of two cases is smaller. The Reducer accepts only a smaller case, and every chain
// of ever smaller cases is finite, so the search ends whatever the passes propose.
namespace torchrepro::minimizer {

// Compares the number of ops, then the sizes of the tensors, then the integer arguments that give
// sizes, then whether the tensors are contiguous, and last how many values from the job are left.
bool is_smaller(const Capture& left, const Capture& right);

}  // namespace torchrepro::minimizer
