#include "replayer/survey.h"

#include <algorithm>
#include <set>

#include "ops/moves.h"
#include "replayer/certainty_map.h"

namespace torchrepro {

bool is_portable(const Capture& capture, const Op& op) {
  std::set<DType> dtypes;
  for_each_read(capture, op, [&](const View& view) { dtypes.insert(view.dtype); });
  for_each_write(capture, op, [&](const View& view) { dtypes.insert(view.dtype); });
  const auto* move = ops::move_of(capture, op);
  const bool keeps_bits = move != nullptr && (!move->whole_copy || dtypes.size() == 1);
  return keeps_bits || std::ranges::all_of(dtypes, is_discrete);
}

std::vector<Certainty> survey(const Capture& capture) {
  std::vector<replayer::CertaintyMap> storages(capture.storages.size());
  std::vector<Certainty> inputs;
  for (const auto& op : capture.ops) {
    for (const auto& [kind, view, bytes] : op.snapshots) {
      if (kind == SnapshotKind::kUnverified) {
        storages[view.storage].set(view,
                                   bytes.empty() ? Certainty::kMissing : Certainty::kApproximate);
      } else if (!bytes.empty()) {
        storages[view.storage].set(view, Certainty::kExact);
      }
    }
    auto worst = Certainty::kExact;
    for_each_read(capture, op, [&](const View& view) {
      worst = std::max(worst, storages[view.storage].worst(view));
    });
    inputs.push_back(worst);

    const bool on_cpu = device_of(capture, op).is_cpu();
    if (operator_of(capture, op).effect != Effect::kCompute || op.ending != Ending::kReturned ||
        (op.random && (!on_cpu || op.random_state.empty()))) {
      worst = Certainty::kMissing;
    } else if (!on_cpu && !is_portable(capture, op)) {
      worst = std::max(worst, Certainty::kApproximate);
    }
    for_each_write(capture, op, [&](const View& view) { storages[view.storage].set(view, worst); });
  }
  return inputs;
}

}  // namespace torchrepro
