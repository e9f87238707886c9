#pragma once

#include "formats/trace.h"

namespace torchrepro::replayer {

// Whether to go on through a weight that was saved whole, to the steps that trained it.
enum class Weights : uint8_t { kAsSaved, kAsTrained };

// The ops before `last` that may have written what it reads, directly or not, and then `last`.
std::vector<size_t> ancestry_of(const Capture& capture, size_t last,
                                Weights weights = Weights::kAsSaved);

}  // namespace torchrepro::replayer
