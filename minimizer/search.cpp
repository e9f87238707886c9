#include "minimizer/search.h"

#include <algorithm>
#include <cstddef>
#include <numeric>

namespace torchrepro::minimizer {

Subset reduce_subset(size_t count, const std::function<bool(const Subset&)>& fails) {
  Subset kept(count);
  std::iota(kept.begin(), kept.end(), 0);
  if (count == 0 || fails({})) return {};
  // Drops each run of `size` items in turn, the last first, since later items depend on earlier.
  const auto sweep = [&](size_t size) {
    const size_t before = kept.size();
    for (size_t end = kept.size(); end > 0;) {
      const size_t begin = end - std::min(end, size);
      Subset rest = kept;
      rest.erase(rest.begin() + static_cast<ptrdiff_t>(begin),
                 rest.begin() + static_cast<ptrdiff_t>(end));
      if (!rest.empty() && fails(rest)) kept = std::move(rest);
      end = begin;
    }
    return kept.size() < before;
  };
  for (size_t size = count / 2; size > 1; size = std::min(size, kept.size()) / 2) sweep(size);
  while (sweep(1)) {
  }
  return kept;
}

Span shrink_span(int64_t length, int64_t hint, const std::function<bool(Span)>& fails) {
  Span span{0, length};
  if (length <= 1) return span;
  if (const Span one{std::clamp<int64_t>(hint, 0, length - 1), 1}; fails(one)) return one;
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
  // Halving comes first, since some sizes must stay divisible. A size that is the bound itself
  // gives way to neither, and so costs five tries however large it is.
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
