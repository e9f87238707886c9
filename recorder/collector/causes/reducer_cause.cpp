// Works out why a parameter of DistributedDataParallel has got no gradient.

#include <algorithm>

#include "recorder/collector/causes/causes.h"

namespace torchrepro::collector {

std::optional<Cause> find_reducer_cause(const Capture& capture, const journal::Clues& clues) {
  auto error = clues.first<ReducerError>();
  if (error.parameters.empty()) return std::nullopt;
  // DDP notices an unused parameter at the next forward pass, so the pass before is examined.
  const auto is_backward = [](const Op& op) { return op.phase == Phase::kBackward; };
  const auto builds_graph = [&](const Op& op) { return op.node != 0 && !is_backward(op); };
  const auto backward = std::find_if(capture.ops.rbegin(), capture.ops.rend(), is_backward);
  const auto forward_end = std::find_if(backward, capture.ops.rend(), builds_graph);
  const auto forward_start = std::find_if(forward_end, capture.ops.rend(), is_backward);
  for (size_t i = 0; i < error.parameters.size() && forward_end != forward_start; ++i) {
    const auto storage = storage_with_id(capture, clues.reducer_storages.at(i));
    const auto user = std::find_if(forward_end, forward_start, [&](const Op& op) {
      return builds_graph(op) &&
             std::ranges::count(reads_of(capture, op), storage, &View::storage) > 0;
    });
    ReducerError::Parameter& parameter = error.parameters[i];
    if (user != forward_start) parameter.used_at = place_of(capture, *user);
    // The ops of compiled code have no nodes of their own.
    if (error.problem == ReducerError::Problem::kUnused && capture.graph_runs.empty())
      parameter.use =
          parameter.used_at ? ReducerError::Use::kDoesNotReachLoss : ReducerError::Use::kNotRun;
  }
  return error;
}

}  // namespace torchrepro::collector
