#pragma once

#include <set>

#include "formats/trace.h"

// Finds the ops that a given op depends on, so that the interpreter and the analyses can skip all
// other ops. These functions only read the trace, so any process may call them.
namespace torchrepro::replayer {

// Says how far back a weight is followed. kAsSaved stops at a complete snapshot of the weight.
// kAsTrained also includes the earlier steps that updated the weight.
enum class Weights : uint8_t { kAsSaved, kAsTrained };

// Returns, in trace order, the ops that `last` may depend on directly or indirectly, followed by
// `last`. The result may hold more ops than are needed.
std::vector<size_t> ancestry_of(const Capture& capture, size_t last,
                                Weights weights = Weights::kAsSaved);

// Returns the storages that the ops of ancestry_of read.
std::set<uint32_t> storages_behind(const Capture& capture, size_t last);

}  // namespace torchrepro::replayer
