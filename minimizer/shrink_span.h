#pragma once

#include <cstdint>
#include <functional>

// Searches for a short contiguous range, for the passes that trim dimensions. The predicate runs on
// the calling thread. The search over subsets is in replayer/python_runner/reduce_subset.h.
namespace torchrepro::minimizer {

struct Span {
  int64_t start;
  int64_t length;

  bool operator==(const Span&) const = default;
};

// Returns a non-empty part of 0..length-1 that still fails, and that can lose neither its first nor
// its last item. `fails` tests one candidate, starting with the single item at `hint`. The whole
// range is assumed to fail, and is never tested.
Span shrink_span(int64_t length, int64_t hint, const std::function<bool(Span)>& fails);

}  // namespace torchrepro::minimizer
