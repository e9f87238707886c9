#pragma once

#include "replayer/analysis/replay.h"

// Finds the first NaN: the op that produced the NaN or inf which later did harm. The diagnosis and
// the minimizer call these functions. Each search runs in a child process, so the caller must
// follow the rules in replayer/analysis/replay.h.
namespace torchrepro {

// Follows one NaN or inf backwards, from `position` in a tensor that `op` reads. Returns a failure
// with `non_finite` set, or nullopt if the source cannot be found.
//
// If a NaN came from an inf, the search continues to the op that produced the inf from finite
// inputs. If the program wrote that inf on purpose, as in a mask, the search blames the op that
// turned the inf into a NaN.
std::optional<Failed> find_first_nan(const Capture& capture, size_t op, const View& view,
                                     const Shape& position, const ReplayOptions& options);

// Returns the index of the last NaN check, which is the trace entry for a value that the recorder
// found not to be finite. Returns nullopt if the capture has no NaN check.
std::optional<size_t> find_nan_check(const Capture& capture);

// Traces the value at the capture's NaN check to its cause, and looks for no other failure.
Replay trace_nan_check(const Capture& capture, const ReplayOptions& options);

// Replays like `replay`. If the capture has a NaN check, the failure is the op that produced the
// NaN or inf rather than the check.
Replay replay_to_cause(const Capture& capture, const ReplayOptions& options);

}  // namespace torchrepro
