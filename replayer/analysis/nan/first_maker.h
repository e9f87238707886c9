#pragma once

#include "replayer/engine/interpreter.h"

namespace torchrepro::analysis {

// An output in which a NaN or an inf first appears.
struct Maker {
  size_t op = 0;
  View output;
};

// Finds, in a few replays, an op without whose bad values the views would be finite at op `last`.
// Following a single element back is too slow once a NaN has spread through a large model, so
// first_nan.cpp starts to follow from this op. Call the function in a child process.
//
// One replay replaces each bad value as soon as it appears, and so lists every op that makes one.
// Further replays leave the first few of those ops alone, until the value reaches `last`. Returns
// nothing if the value never does.
std::optional<Maker> find_first_maker(const Capture& capture, size_t last,
                                      const std::vector<View>& views, const ReplayOptions& options,
                                      c10::Device target, replayer::Weights weights);

}  // namespace torchrepro::analysis
