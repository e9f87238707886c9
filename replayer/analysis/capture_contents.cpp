#include "replayer/analysis/capture_contents.h"

#include <algorithm>
#include <set>

namespace torchrepro {

SavedBytes count_saved(const Capture& capture) {
  SavedBytes count;
  std::set<std::pair<uint32_t, int64_t>> seen;
  for (const auto& op : capture.ops) {
    for (const auto& snapshot : op.snapshots) {
      count.saved += snapshot.bytes.size();
      if (!snapshot.bytes.empty() || snapshot.kind == SnapshotKind::kDerived) continue;
      // A weight is left out again in each step, but counts as one tensor.
      if (!seen.emplace(snapshot.view.storage, extent(snapshot.view).begin).second) continue;
      count.unsaved += byte_count(snapshot.view);
      ++count.unsaved_tensors;
    }
  }
  return count;
}

CaptureContents examine_contents(const Capture& capture) {
  std::set<uint32_t> saved;
  std::set<uint32_t> of_batch;
  std::set<uint32_t> weights;
  for (const auto& op : capture.ops) {
    for (const auto& tensor : op.batch) of_batch.insert(tensor.view.storage);
    for (const auto& snapshot : op.snapshots) {
      if (!snapshot.bytes.empty()) saved.insert(snapshot.view.storage);
      if (capture.storages[snapshot.view.storage].weight) weights.insert(snapshot.view.storage);
    }
  }
  CaptureContents contents;
  for (const uint32_t storage : saved) {
    if (weights.contains(storage)) {
      contents.weights = CaptureContents::Weights::kSome;
    } else {
      (of_batch.contains(storage) ? contents.has_batch : contents.has_other_tensors) = true;
    }
  }
  if (!weights.empty() && std::ranges::includes(saved, weights))
    contents.weights = CaptureContents::Weights::kAll;
  return contents;
}

}  // namespace torchrepro
