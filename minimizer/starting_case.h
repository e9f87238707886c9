#pragma once

#include "replayer/analysis/replay.h"

// Chooses the case that the search starts from. minimize.cpp calls it after the replay that found
// the failure. Any ops that it needs run in child processes.
namespace torchrepro::minimizer {

struct Case {
  Capture capture;
  Failed failure;
};

// Usually returns the capture and its failure unchanged. If the failing op only detects a problem
// that an earlier op caused, returns that earlier op, changed so that it fails alone: an op that
// produced a NaN gets a Watch, and a factorization gets `check_errors=True`. Returns nullopt for a
// NaN that a single op cannot reproduce.
std::optional<Case> starting_case(const Capture& capture, const Failed& failure,
                                  const ReplayOptions& options);

}  // namespace torchrepro::minimizer
