#include "replayer/python_runner/reduce_subset.h"

#include <algorithm>
#include <numeric>

namespace torchrepro::python_runner {

Subset reduce_subset(size_t count, const std::function<bool(const Subset&)>& fails) {
  Subset kept(count);
  std::iota(kept.begin(), kept.end(), 0);
  if (count == 0 || fails({})) return {};
  // Tries to drop each run of `size` items. It starts at the end, because later items depend on
  // earlier items.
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

}  // namespace torchrepro::python_runner
