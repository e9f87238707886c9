#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "minimizer/operands.h"
#include "minimizer/passes/passes.h"
#include "minimizer/shrink_span.h"
#include "pytorch/ops/parameters.h"

namespace torchrepro::minimizer {
namespace {

// Gives the view dense strides, and keeps the order of its dimensions in memory.
void pack(View& view) {
  std::vector<size_t> dims(view.sizes.size());
  std::iota(dims.rbegin(), dims.rend(), 0);
  std::ranges::stable_sort(dims, {}, [&](size_t dim) { return view.strides[dim]; });
  int64_t stride = 1;
  for (const size_t dim : dims) {
    if (view.strides[dim] == 0) continue;
    view.strides[dim] = stride;
    stride *= std::max<int64_t>(view.sizes[dim], 1);
  }
}

// Returns the storages in which every view covers the whole storage, as an op's results do.
std::set<uint32_t> packed_storages(const Capture& capture) {
  std::map<uint32_t, std::set<int64_t>> ends;
  for (const auto& op : capture.ops) {
    for_each_view_in_op(op, [&](const View& view) {
      const bool whole =
          view.offset == 0 && extent(view).end == byte_count(python_runner::without_repeats(view));
      ends[view.storage].insert(whole ? extent(view).end : -1);
    });
  }
  std::set<uint32_t> packed;
  for (const auto& [storage, found] : ends) {
    if (found.size() == 1 && !found.contains(-1)) packed.insert(storage);
  }
  return packed;
}

// Returns the case with every size `from` changed to `to`. Returns nullopt if the views of a
// storage would then disagree, as when one view merges two dimensions.
std::optional<Capture> with_size(const Capture& before, int64_t from, int64_t to) {
  Capture candidate = before;
  const auto packed = packed_storages(before);
  for (auto& op : candidate.ops) {
    const auto old = op.snapshots;
    for_each_view_in_op(op, [&](View& view) { std::ranges::replace(view.sizes, from, to); });
    for (size_t i = 0; i < old.size(); ++i)
      op.snapshots[i] = contents({old[i]}, op.snapshots[i].view);
    for_each_view_in_op(op, [&](View& view) {
      if (packed.contains(view.storage)) pack(view);
    });
    const auto& parameters = operator_of(candidate, op).parameters;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (!ops::names_sizes(parameters[i].name)) continue;
      if (op.arguments[i] == Value{from}) op.arguments[i] = {to};
      if (auto* list = op.arguments[i].as<Value::List>())
        std::ranges::replace(*list, Value{from}, Value{to});
    }
  }
  if (!std::ranges::includes(packed_storages(candidate), packed)) return std::nullopt;
  return candidate;
}

}  // namespace

void trim_shared_dims(Reducer& reducer) {
  if (reducer.best().ops.size() == 1) return;
  std::set<int64_t, std::greater<>> sizes;
  for (const auto& op : reducer.best().ops) {
    for_each_view_in_op(
        op, [&](const View& view) { sizes.insert(view.sizes.begin(), view.sizes.end()); });
  }
  for (const int64_t size : sizes) {
    const Capture before = reducer.best();
    shrink_span(size, 0, [&](Span span) {
      auto candidate = span.start == 0 && !reducer.stopped() ? with_size(before, size, span.length)
                                                             : std::nullopt;
      return candidate && reducer.attempt(std::move(*candidate));
    });
  }
}

}  // namespace torchrepro::minimizer
