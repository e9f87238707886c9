#include "replayer/engine/ancestry.h"

#include <algorithm>

#include "base/assertion.h"

namespace torchrepro::replayer {

std::vector<size_t> ancestry_of(const Capture& capture, size_t last, Weights weights) {
  assert_that(last < capture.ops.size(), "the op whose ancestry is wanted is in the trace");
  std::vector<size_t> ops;
  // Holds, for each storage, one range that covers every byte that a needed op reads.
  std::vector<Range> wanted(capture.storages.size());
  const auto want = [&](const View& view) {
    Range& range = wanted[view.storage];
    const Range more = extent(view);
    range = range.size() == 0
                ? more
                : Range{std::min(range.begin, more.begin), std::max(range.end, more.end)};
  };
  for (size_t index = last + 1; index-- > 0;) {
    const Op& op = capture.ops[index];
    bool needed = index == last;
    for_each_write(capture, op,
                   [&](const View& view) { needed |= wanted[view.storage].size() > 0; });
    if (needed) {
      ops.push_back(index);
      for_each_read(capture, op, want);
      if (operator_of(capture, op).effect == Effect::kExternal) for_each_view(op.arguments, want);
    }
    for (const auto& [kind, view, bytes] : op.snapshots) {
      if (weights == Weights::kAsSaved && capture.storages[view.storage].weight &&
          kind == SnapshotKind::kInput && !bytes.empty() && is_contiguous(view) &&
          extent(view).contains(wanted[view.storage])) {
        wanted[view.storage] = {};
      }
    }
  }
  std::ranges::reverse(ops);
  return ops;
}

std::set<uint32_t> storages_behind(const Capture& capture, size_t last) {
  std::set<uint32_t> read;
  for (const size_t op : ancestry_of(capture, last))
    for_each_read(capture, capture.ops[op], [&](const View& view) { read.insert(view.storage); });
  return read;
}

}  // namespace torchrepro::replayer
