#include "replayer/engine/certainty_map.h"

#include <algorithm>

#include "base/assertion.h"

namespace torchrepro::replayer {

template <typename Visit>
void CertaintyMap::for_each_part(Range range, const Visit& visit) const {
  assert_that(range.begin >= 0, "a range begins within its storage");
  auto part = std::prev(from_.upper_bound(range.begin));
  while (range.begin < range.end) {
    const auto next = std::next(part);
    const int64_t end = next == from_.end() ? range.end : std::min(next->first, range.end);
    visit(Range{range.begin, end}, part->second);
    range.begin = end;
    part = next;
  }
}

bool CertaintyMap::is_uniform(Range range) const {
  const auto next = from_.upper_bound(range.begin);
  return next == from_.end() || next->first >= range.end;
}

Certainty CertaintyMap::worst(const View& view) const {
  auto worst = Certainty::kExact;
  const auto consider = [&](Range range) {
    for_each_part(range,
                  [&](Range /*part*/, Certainty certainty) { worst = std::max(worst, certainty); });
  };
  if (is_uniform(extent(view))) {
    consider(extent(view));
  } else {
    for_each_run(view, consider);
  }
  return worst;
}

std::vector<Range> CertaintyMap::missing(const View& view) const {
  std::vector<Range> ranges;
  for_each_run(view, [&](Range run) {
    for_each_part(run, [&](Range part, Certainty certainty) {
      if (certainty == Certainty::kMissing) ranges.push_back(part);
    });
  });
  return ranges;
}

void CertaintyMap::set(const View& view, Certainty certainty) {
  bool changes = false;
  for_each_part(extent(view), [&](Range /*part*/, Certainty old) { changes |= old != certainty; });
  if (changes) for_each_run(view, [&](Range run) { set(run, certainty); });
}

void CertaintyMap::set(Range range, Certainty certainty) {
  assert_that(range.begin >= 0 && range.size() > 0, "a run of a view holds at least one byte");
  const Certainty after = std::prev(from_.upper_bound(range.end))->second;
  const auto next = from_.erase(from_.lower_bound(range.begin), from_.upper_bound(range.end));
  if (next == from_.begin() || std::prev(next)->second != certainty) {
    from_.emplace_hint(next, range.begin, certainty);
  }
  if (after != certainty) from_.emplace_hint(next, range.end, after);
  assert_that(!from_.empty() && from_.begin()->first == 0, "the map covers every byte");
}

void CertaintyMap::demote() {
  for (auto& [begin, certainty] : from_) certainty = std::max(certainty, Certainty::kApproximate);
}

}  // namespace torchrepro::replayer
