#pragma once

#include "minimizer/reducer.h"
#include "replayer/analysis/divergence.h"
#include "replayer/python_runner/script_case.h"

// Shrinks a capture's failure, for `torchrepro minimize`. The failing ops are first cut out of the
// capture, as a case. The passes then propose smaller cases, and a Reducer tries each in a child
// process. The caller forks, so it must have one thread and must not have used a device.
namespace torchrepro {

// The result of a search. Its capture is fit to share: see shareable_case.h.
struct Minimized : python_runner::ScriptCase {
  Mode mode = Mode::kCpu;
  int64_t tries = 0;
  bool stopped_early = false;
  // Says whether the op passes once its bad value is made valid. Empty if no value is to blame.
  std::optional<bool> repair_passes;
  // The result of recomputing the bad value on the CPU, in the original capture.
  Recomputation recomputation;
};

// Shrinks the failure that the capture shows in `options.mode`. If there is no failure, or it
// cannot be shrunk, returns the replay that says why.
std::variant<Minimized, Replay> minimize(const Capture& capture, const ReplayOptions& options,
                                         const minimizer::Reducer::Control& control);

// Shrinks an error that shows only when `python` gives the capture's ops to torch.compile. Call it
// if no replay fails. Returns nullopt if the compiled ops do not fail as the job did.
std::optional<Minimized> minimize_compiled(const Capture& capture, const ReplayOptions& options,
                                           const minimizer::Reducer::Control& control,
                                           const std::string& python);

// Shrinks an op that `verify` finds to give wrong values in `options.mode`, or, if `python` is
// given, under torch.compile. Call it if no replay fails. Returns nullopt if no value is wrong.
std::optional<Minimized> minimize_wrong_values(const Capture& capture, const ReplayOptions& options,
                                               const minimizer::Reducer::Control& control,
                                               const std::optional<std::string>& python);

}  // namespace torchrepro
