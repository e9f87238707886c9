#include "replayer/python_runner/snapshot_values.h"

#include <algorithm>

#include "replayer/python_runner/elements.h"

namespace torchrepro::python_runner {

View without_repeats(View view) {
  for (size_t dim = 0; dim < view.sizes.size(); ++dim) {
    if (view.strides[dim] == 0) view.sizes[dim] = std::min<int64_t>(view.sizes[dim], 1);
  }
  return view;
}

Snapshot filled(const View& view, int value) {
  return {SnapshotKind::kInput, view, Blob(element_bytes(view.dtype, value))};
}

std::optional<int> fill_of(const Snapshot& snapshot) {
  if (snapshot.bytes.empty()) return 0;
  if (snapshot.bytes.size() != info(snapshot.view.dtype).size) return std::nullopt;
  for (const int value : {0, 1}) {
    if (snapshot.bytes.read_all() == element_bytes(snapshot.view.dtype, value)) return value;
  }
  return std::nullopt;
}

Bytes elements_of(const Snapshot& snapshot) {
  Bytes held = snapshot.bytes.read_all();
  if (std::ssize(held) == byte_count(snapshot.view)) return held;
  Bytes all(byte_count(snapshot.view));
  for (size_t i = 0; i < all.size() && !held.empty(); ++i) all[i] = held[i % held.size()];
  return all;
}

}  // namespace torchrepro::python_runner
