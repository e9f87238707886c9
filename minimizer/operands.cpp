#include "minimizer/operands.h"

#include <algorithm>
#include <set>
#include <utility>

#include "replayer/python_runner/elements.h"

namespace torchrepro::minimizer {

Snapshot contents(const std::vector<Snapshot>& snapshots, const View& wanted) {
  const View view = python_runner::without_repeats(wanted);
  const int64_t item = info(view.dtype).size;
  std::vector<const Snapshot*> sources;
  for (const auto& snapshot : snapshots) {
    if (snapshot.view == view) sources.clear();
    if (snapshot.view.storage == view.storage && snapshot.view.dtype == view.dtype &&
        extent(snapshot.view).overlaps(extent(view))) {
      sources.push_back(&snapshot);
    }
  }
  if (sources.empty()) return python_runner::filled(view, 0);
  if (sources.size() == 1 && sources[0]->view == view) return *sources[0];
  if (sources.size() == 1 && sources[0]->bytes.size() == item) {
    return {SnapshotKind::kInput, view, sources[0]->bytes};
  }
  Bytes bytes(byte_count(view));
  for (const Snapshot* source : sources) {
    const Bytes held = source->bytes.read_all();
    const View packed = contiguous_view(0, view.dtype, source->view.sizes);
    for (int64_t index = 0; index * item < std::ssize(bytes); ++index) {
      const auto position = position_at(source->view, address_of(view, unravel(index, view.sizes)));
      if (!position) continue;
      const int64_t from = std::ssize(held) == item ? 0 : address_of(packed, *position);
      std::copy_n(held.begin() + from, item, bytes.begin() + index * item);
    }
  }
  return {SnapshotKind::kInput, view, Blob(std::move(bytes))};
}

int64_t count_real_values(const Snapshot& snapshot) {
  const Bytes bytes = snapshot.bytes.read_all();
  const Bytes zero = python_runner::element_bytes(snapshot.view.dtype, 0);
  const Bytes one = python_runner::element_bytes(snapshot.view.dtype, 1);
  int64_t count = 0;
  for (size_t at = 0; at < bytes.size(); at += zero.size()) {
    const auto element = std::span(bytes).subspan(at, zero.size());
    count += std::ranges::equal(element, zero) || std::ranges::equal(element, one) ? 0 : 1;
  }
  return count;
}

void take_snapshots(Capture& single) {
  Op& op = single.ops.back();
  std::vector<Snapshot> snapshots;
  for_each_read(single, op,
                [&](const View& view) { snapshots.push_back(contents(op.snapshots, view)); });
  op.snapshots = std::move(snapshots);
}

bool is_contiguous_case(const Capture& single) {
  std::set<uint32_t> seen;
  bool contiguous = true;
  for_each_view(single.ops.back().arguments, [&](const View& view) {
    contiguous &= seen.insert(view.storage).second && view.offset == 0 && is_contiguous(view) &&
                  single.storages[view.storage].alignment % 64 == 0;
  });
  return contiguous;
}

Capture made_contiguous(Capture single) {
  Op& op = single.ops.back();
  const auto old = std::exchange(op.snapshots, {});
  const auto& parameters = operator_of(single, op).parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    for_each_view(op.arguments[i], [&](View& view) {
      Snapshot values = contents(old, view);
      if (values.view != view && values.bytes.size() != info(view.dtype).size) {
        // Write out the elements that an expanded dimension repeats.
        const Bytes once = values.bytes.read_all();
        View spread = contiguous_view(0, view.dtype, values.view.sizes);
        for (size_t dim = 0; dim < view.sizes.size(); ++dim)
          spread.strides[dim] *= view.strides[dim] != 0 ? 1 : 0;
        Bytes all;
        for (int64_t index = 0; index < element_count(view.sizes); ++index) {
          const auto from = once.begin() + address_of(spread, unravel(index, view.sizes));
          all.insert(all.end(), from, from + info(view.dtype).size);
        }
        values.bytes = Blob(std::move(all));
      }
      single.storages.push_back({single.storages[view.storage].device, 0});
      view.storage = single.storages.size() - 1;
      view.offset = 0;
      view.strides = contiguous_strides(view.sizes);
      if (reads(parameters[i].access))
        op.snapshots.push_back({SnapshotKind::kInput, view, values.bytes});
    });
  }
  return keep_ops(single, {0});
}

int64_t count_elements(const Capture& capture) {
  std::set<uint32_t> made;
  int64_t count = 0;
  for (const auto& op : capture.ops) {
    for_each_view(op.arguments, [&](const View& view) {
      if (made.insert(view.storage).second) count += element_count(view.sizes);
    });
    for_each_view(op.results, [&](const View& view) { made.insert(view.storage); });
  }
  return count;
}

}  // namespace torchrepro::minimizer
