#include <numeric>

#include "minimizer/passes/passes.h"
#include "replayer/python_runner/cut.h"

namespace torchrepro::minimizer {
namespace {

using python_runner::Subset;

Subset first_indices(size_t count) {
  Subset ops(count);
  std::iota(ops.begin(), ops.end(), 0);
  return ops;
}

bool attempt_cut(Reducer& reducer, const Capture& whole, const Subset& ops, Depth depth) {
  auto candidate = reducer.stopped() ? std::nullopt
                                     : python_runner::cut_out(whole, ops, reducer.options(), depth);
  if (!candidate) return false;
  // Drop the last op's recorded results. Nothing reads them, and their shapes would be wrong once
  // the op's arguments are trimmed.
  candidate->ops.back().results.clear();
  return reducer.attempt(keep_ops(*candidate, first_indices(ops.size())));
}

}  // namespace

void drop_ops(Reducer& reducer) {
  const Capture whole = reducer.best();
  const Depth depth = depth_for(reducer.options().mode);
  if (const auto failing = reducer.failure().op) {
    // Most failures depend only on checked operands, which were saved, so the model need not run.
    if (attempt_cut(reducer, whole, {*failing}, Depth::kDataMovementOnly) ||
        attempt_cut(reducer, whole, {*failing}, depth)) {
      return;
    }
  }
  const auto last = reducer.failure().op;
  const auto with_last = [&](Subset ops) {
    if (last) ops.push_back(*last);
    return ops;
  };
  if (!attempt_cut(reducer, whole, with_last(first_indices(last.value_or(whole.ops.size()))),
                   depth))
    return;
  const Capture cut = reducer.best();
  python_runner::reduce_subset(cut.ops.size() - (last ? 1 : 0), [&](const Subset& ops) {
    return !with_last(ops).empty() && attempt_cut(reducer, cut, with_last(ops), depth);
  });
}

void drop_any_ops(Reducer& reducer) {
  const Capture whole = reducer.best();
  if (whole.ops.size() == 1) attempt_cut(reducer, whole, {0}, Depth::kKnown);
  python_runner::reduce_subset(whole.ops.size(), [&](const Subset& ops) {
    return !ops.empty() && attempt_cut(reducer, whole, ops, Depth::kKnown);
  });
}

}  // namespace torchrepro::minimizer
