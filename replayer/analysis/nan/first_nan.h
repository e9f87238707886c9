#pragma once

#include "replayer/analysis/replay.h"

// Finds the op in which a harmful NaN or inf was born. Each search runs in a child process, so the
// rules of replayer/analysis/replay.h hold for the caller.
namespace torchrepro {

// Follows one NaN or inf of a tensor that an op reads back to where it was born, in a child
// process. Gives a failure with `non_finite` set, or nothing if that cannot be found.
//
// It goes through any inf to the op that made one from healthy inputs. An inf that the program
// wrote on purpose, as in a mask, is no birth: then the op that turned it into a NaN is.
std::optional<Failed> find_first_nan(const Capture& capture, size_t op, const View& view,
                                     const Shape& position, const ReplayOptions& options);

// The entry for the value that was found not to be finite, if the capture was made for one.
std::optional<size_t> find_nan_check(const Capture& capture);

// As `replay`, but the failure of a capture with an alarm is the birth of its NaN or inf.
Replay replay_to_cause(const Capture& capture, const ReplayOptions& options);

}  // namespace torchrepro
