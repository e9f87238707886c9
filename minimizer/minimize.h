#pragma once

#include "minimizer/reducer.h"
#include "replayer/analysis/divergence.h"
#include "replayer/python_runner/script_case.h"

// The whole search, for `torchrepro minimize`. Each try is a replay, so the rules of
// replayer/analysis/replay.h hold for the caller.
namespace torchrepro {

// A failure, shrunk.
struct Minimized : python_runner::ScriptCase {
  Mode mode = Mode::kCpu;
  int64_t tries = 0;
  bool stopped_early = false;
  // Whether it passes once the bad value is made valid. Nothing if no value is to blame.
  std::optional<bool> repair_passes;
  Recomputation recomputation;  // Of the bad value, in the original capture.
};

// Shrinks the failure that the capture shows in this mode. Without one, returns the replay.
std::variant<Minimized, Replay> minimize(const Capture& capture, const ReplayOptions& options,
                                         const minimizer::Reducer::Control& control);

// For a capture in which no replay fails. Nothing unless it fails when this Python compiles its
// ops.
std::optional<Minimized> minimize_compiled(const Capture& capture, const ReplayOptions& options,
                                           const minimizer::Reducer::Control& control,
                                           const std::string& python);

// For a capture in which no replay fails. Nothing unless `verify` finds wrong values: in the mode,
// or with a Python to run it, under torch.compile.
std::optional<Minimized> minimize_wrong_values(const Capture& capture, const ReplayOptions& options,
                                               const minimizer::Reducer::Control& control,
                                               const std::optional<std::string>& python);

}  // namespace torchrepro
