#pragma once

#include "formats/trace.h"

// Finds the ops that one op depends on, so that the interpreter and the analyses can replay only
// those. It reads the trace and runs nothing. The result is in trace order, and may hold more ops
// than are needed.
namespace torchrepro::replayer {

// Whether to stop at a weight that was saved whole, or to include the steps that trained it.
enum class Weights : uint8_t { kAsSaved, kAsTrained };

// The ops before `last` that may have written what it reads, directly or not, and then `last`.
std::vector<size_t> ancestry_of(const Capture& capture, size_t last,
                                Weights weights = Weights::kAsSaved);

}  // namespace torchrepro::replayer
