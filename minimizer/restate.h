#pragma once

#include "analysis/replay.h"

namespace torchrepro::minimizer {

struct Case {
  Capture capture;
  Failed failure;
};

// The case to start the search from. Most failures are their own. Where one op finds what another
// has done, it is that other op, made to fail by itself: the birth of a NaN gets a Watch, and a
// factorization checks its own errors. Nothing for a NaN that one op cannot show.
std::optional<Case> restate(const Capture& capture, const Failed& failure,
                            const ReplayOptions& options);

}  // namespace torchrepro::minimizer
