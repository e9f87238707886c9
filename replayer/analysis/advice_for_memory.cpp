#include <algorithm>
#include <map>
#include <set>

#include "replayer/analysis/advice_rows.h"

// Tells a step that is too large from tensors that pile up. A pass is the work on one batch, or one
// step if the job has no DataLoader. Each op and stack that holds live tensors is compared with how
// many tensors that op and stack make in one pass.
namespace torchrepro::analysis {
namespace {

using Maker = std::pair<uint32_t, uint32_t>;  // An operator and a frame.

// The results of the pass before may still be alive. A third pass's have been kept.
constexpr int64_t kPassesAlive = 2;

// One stack makes this many tensors only in a loop, which may be a part of the step or a leak.
constexpr int64_t kTensorsOfALoop = 6;

struct Passes {
  std::map<Maker, int64_t> most_made;  // In any one pass.
  int count = 0;
  bool has_first = false;  // The job's very first pass is among them.
};

Passes count_made_tensors(const Capture& capture) {
  Passes passes;
  std::map<Maker, int64_t> made;
  std::set<uint32_t> seen;
  std::pair<int64_t, int64_t> current(-1, 0);  // A step and a batch.
  for (const Op& op : capture.ops) {
    std::pair pass(op.step, current.second);
    for (const BatchTensor& tensor : op.batch) pass.second = std::max(pass.second, tensor.batch);
    if (std::exchange(current, pass) != pass) {
      made.clear();
      ++passes.count;
      passes.has_first |= op.step == 0 && pass.second <= 1;
    }
    for_each_view(op.arguments, [&](const View& view) { seen.insert(view.storage); });
    for_each_view(op.results, [&](const View& view) {
      if (!seen.insert(view.storage).second) return;
      const Maker maker(op.operator_id, op.frame);
      passes.most_made[maker] = std::max(passes.most_made[maker], ++made[maker]);
    });
  }
  return passes;
}

}  // namespace

Advice advice_for_memory(const Capture& capture, const MemoryExhaustion& exhaustion) {
  Passes passes = count_made_tensors(capture);
  int64_t all = 0;
  int64_t kept = 0;       // From earlier passes.
  int64_t ambiguous = 0;  // Many tensors of one stack, which are not known to be of this pass.
  for (const LiveTensors& live : capture.live) {
    if (!exhaustion.is_on(live.device)) continue;
    all += live.bytes;
    if (!live.operator_id) continue;
    const int64_t in_one_pass = passes.most_made[{*live.operator_id, live.frame}];
    // Where an earlier pass is known, a stack that it lacks has made weights or other lasting
    // state.
    const bool is_lasting_state = in_one_pass == 0 && (passes.count > 1 || passes.has_first);
    if (in_one_pass > 0 && live.count > kPassesAlive * in_one_pass) {
      kept += live.bytes;
    } else if (live.count >= kTensorsOfALoop && !is_lasting_state) {
      ambiguous += live.bytes;
    }
  }
  if (kept > 0 && 3 * kept >= all) return Advice::kFreeKeptTensors;
  return 10 * (kept + ambiguous) <= all ? Advice::kShrinkStep : Advice::kNone;
}

}  // namespace torchrepro::analysis
