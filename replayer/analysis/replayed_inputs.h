#pragma once

#include "formats/trace.h"
#include "replayer/engine/options.h"

namespace torchrepro {

// Replays `whole` up to an op, and saves the values of these inputs as snapshots of the same op in
// `capture`. `whole` is the same trace with more snapshots. An input stays unsaved if the replay
// cannot compute it. The caller must follow the rules in replayer/analysis/replay.h.
void add_replayed_inputs(Capture& capture, const Capture& whole, size_t op,
                         const std::vector<View>& inputs, const ReplayOptions& options);

}  // namespace torchrepro
