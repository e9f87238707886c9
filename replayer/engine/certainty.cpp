#include "replayer/engine/certainty.h"

#include <algorithm>
#include <set>

#include "formats/kernel_launch.h"
#include "pytorch/ops/cpu_fallbacks/fallbacks.h"
#include "pytorch/ops/moves.h"

namespace torchrepro::replayer {
namespace {

// Returns true if the op gives the same bits from the same inputs on every device.
bool is_portable(const Capture& capture, const Op& op) {
  std::set<DType> dtypes;
  for_each_read(capture, op, [&](const View& view) { dtypes.insert(view.dtype); });
  for_each_write(capture, op, [&](const View& view) { dtypes.insert(view.dtype); });
  const auto* move = ops::move_of(capture, op);
  const bool keeps_bits = move != nullptr && (!move->whole_copy || dtypes.size() == 1);
  return keeps_bits || std::ranges::all_of(dtypes, is_discrete);
}

}  // namespace

Certainty certainty_of_inputs(const Capture& capture, const Op& op, Execution execution,
                              const std::function<Certainty(const View&)>& certainty_of) {
  const bool draws_new_numbers =
      op.random && (op.random_state.empty() || !execution.same_device_type);
  auto worst = draws_new_numbers ? Certainty::kPlaceholder : Certainty::kExact;
  const auto& parameters = operator_of(capture, op).parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, access] = parameters[i];
    const auto* rate = op.arguments[i].as<double>();
    if (execution.by_fallback && ops::cpu_fallbacks::is_dropout(name) && rate != nullptr &&
        *rate > 0) {
      const Value* training = find_argument(capture, op, "train");
      if (training == nullptr || *training == Value{true}) return Certainty::kPlaceholder;
    }
    if (!reads(access) || (execution.by_fallback && ops::cpu_fallbacks::ignores(name))) continue;
    for_each_view(op.arguments[i],
                  [&](const View& view) { worst = std::max(worst, certainty_of(view)); });
  }
  return std::min(worst, Certainty::kPlaceholder);
}

Certainty certainty_of_results(const Capture& capture, const Op& op, Execution execution,
                               Certainty inputs) {
  // An interpreted kernel rounds in its own way, and leaves zeros wherever it does not write.
  if (is_opaque_launch(capture, op)) return std::max(inputs, Certainty::kApproximate);
  const bool same_kernel = execution.same_kernel && !is_in_inductor_graph(capture, op);
  if (inputs != Certainty::kExact || same_kernel || is_portable(capture, op)) return inputs;
  return Certainty::kApproximate;
}

}  // namespace torchrepro::replayer
