#pragma once

#include "replayer/analysis/replay.h"

// Chooses the case that the search starts from. `minimize` calls it once, after the first replay.
// Any ops that it needs are run in child processes.
namespace torchrepro::minimizer {

struct Case {
  Capture capture;
  Failed failure;
};

// Usually the capture and its failure, unchanged. Where one op only detects a problem that an
// earlier op caused, it is that earlier op, changed to fail by itself: an op that produced a NaN
// gets a Watch, and a factorization checks its own errors. Nothing for a NaN that a single op
// cannot reproduce.
std::optional<Case> starting_case(const Capture& capture, const Failed& failure,
                                  const ReplayOptions& options);

}  // namespace torchrepro::minimizer
