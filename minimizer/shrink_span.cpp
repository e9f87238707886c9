#include "minimizer/shrink_span.h"

#include <algorithm>

namespace torchrepro::minimizer {

Span shrink_span(int64_t length, int64_t hint, const std::function<bool(Span)>& fails) {
  Span span{0, length};
  if (length <= 1) return span;
  if (const Span one{std::clamp<int64_t>(hint, 0, length - 1), 1}; fails(one)) return one;
  // Tries to drop `count` items from the end, and then from the start.
  const auto cut = [&](int64_t count) {
    if (count >= span.length) return false;
    for (const int64_t skipped : {int64_t{0}, count}) {
      const Span rest{span.start + skipped, span.length - count};
      if (!fails(rest)) continue;
      span = rest;
      return true;
    }
    return false;
  };
  // Halving comes first, because some sizes must stay divisible. A size that cannot shrink at all,
  // such as the bound of a bad index, costs five tries however large it is.
  do {
    while (span.length > 2 && cut(span.length / 2)) {
    }
    if (!cut(1)) break;
    int64_t count = 2;
    while (cut(count)) count *= 2;
    while ((count /= 2) > 1) cut(count);
  } while (span.length > 1);
  return span;
}

}  // namespace torchrepro::minimizer
