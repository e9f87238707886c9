#include "replayer/engine/certainty_estimate.h"

#include "base/sandbox/child_result.h"
#include "base/sandbox/confine.h"
#include "pytorch/ops/cpu_fallbacks/fallbacks.h"
#include "replayer/engine/certainty.h"
#include "replayer/engine/certainty_map.h"
#include "replayer/engine/kernel.h"

namespace torchrepro {
namespace {

std::vector<Certainty> estimate_here(const Capture& capture) {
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
    const Operator& recorded = operator_of(capture, op);
    const bool on_cpu = device_of(capture, op).is_cpu();
    const replayer::Execution execution{
        on_cpu, on_cpu, !on_cpu && ops::cpu_fallbacks::find(full_name(recorded)) != nullptr};
    inputs.push_back(certainty_of_inputs(capture, op, execution, [&](const View& view) {
      return storages[view.storage].worst(view);
    }));
    const bool runs = recorded.effect == Effect::kCompute && op.ending == Ending::kReturned &&
                      (on_cpu || execution.by_fallback || replayer::has_cpu_kernel(recorded));
    const auto worst =
        runs ? certainty_of_results(capture, op, execution, inputs.back()) : Certainty::kMissing;
    for_each_write(capture, op, [&](const View& view) { storages[view.storage].set(view, worst); });
  }
  return inputs;
}

}  // namespace

std::vector<Certainty> estimate_certainty(const Capture& capture, const ReplayOptions& options) {
  const auto found = sandbox::result_of_child<std::vector<Certainty>>(options.timeout, [&] {
    sandbox::confine(sandbox::Rights::kArithmetic, options.memory);
    return estimate_here(capture);
  });
  return found.value_or(std::vector(capture.ops.size(), Certainty::kMissing));
}

}  // namespace torchrepro
