#pragma once

#include "formats/trace.h"

namespace torchrepro::minimizer {

// The order on cases that have been cut out. The reducer accepts only a smaller one, and no chain
// of smaller cases is endless, so the search ends whatever the passes offer.
//
// It goes by the number of ops; then by the tensors and sizes in their arguments; then by whether
// the layouts are plain; then by the values that are left.
bool is_smaller(const Capture& left, const Capture& right);

}  // namespace torchrepro::minimizer
