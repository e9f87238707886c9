#pragma once

#include <cstdint>
#include <functional>

// The two searches that the passes are built on. They work on indices, not tensors, and call the
// predicate on the calling thread. It returns whether a candidate still fails. The whole input is
// assumed to fail, and is never tested.
namespace torchrepro::minimizer {

struct Span {
  int64_t start;
  int64_t length;

  bool operator==(const Span&) const = default;
};

// A part of 0..length-1, not empty, that can lose neither its first nor its last item.
// It first tries the single item at `hint`.
Span shrink_span(int64_t length, int64_t hint, const std::function<bool(Span)>& fails);

}  // namespace torchrepro::minimizer
