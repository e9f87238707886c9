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
// A first replay finds the ops that pass the value on, which leaves out a NaN that the job cleans.
// A second replay replaces each bad value of those ops as soon as it appears, and so lists the ops
// that make one. Further replays leave the first few makers alone, until the value reaches `last`.
// Returns nothing if the views hold no bad value.
std::optional<Maker> find_first_maker(const Capture& capture, size_t last,
                                      const std::vector<View>& views, const ReplayOptions& options,
                                      c10::Device target, replayer::Weights weights);

}  // namespace torchrepro::analysis
