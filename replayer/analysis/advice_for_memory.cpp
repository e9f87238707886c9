#include <algorithm>
#include <map>
#include <set>

#include "replayer/analysis/advice_rows.h"

// Distinguishes a step that is too large from tensors that accumulate across steps. An iteration is
// the work on one batch, or one step if the job has no DataLoader. For each op and call stack, the
// number of live tensors is compared with the number that it allocates in one iteration.
namespace torchrepro::analysis {
namespace {

using AllocationSite = std::pair<uint32_t, uint32_t>;  // An operator id and a frame id.

// The previous iteration's tensors may still be alive. Tensors of a third iteration are a leak.
constexpr int64_t kIterationsAlive = 2;

// One call stack allocates this many tensors only in a loop, which may be part of the step or a
// leak.
constexpr int64_t kTensorsOfALoop = 6;

struct Iterations {
  std::map<AllocationSite, int64_t> most_made;  // The most tensors of any one iteration.
  int count = 0;
  bool has_first = false;  // The trace includes the job's first iteration.
};

Iterations count_made_tensors(const Capture& capture) {
  Iterations iterations;
  std::map<AllocationSite, int64_t> made;
  std::set<uint32_t> seen;
  std::pair<int64_t, int64_t> current(-1, 0);  // A step and a batch.
  for (const Op& op : capture.ops) {
    std::pair iteration(op.step, current.second);
    for (const BatchTensor& tensor : op.batch)
      iteration.second = std::max(iteration.second, tensor.batch);
    if (std::exchange(current, iteration) != iteration) {
      made.clear();
      ++iterations.count;
      iterations.has_first |= op.step == 0 && iteration.second <= 1;
    }
    for_each_view(op.arguments, [&](const View& view) { seen.insert(view.storage); });
    for_each_view(op.results, [&](const View& view) {
      if (!seen.insert(view.storage).second) return;
      const AllocationSite site(op.operator_id, op.frame);
      iterations.most_made[site] = std::max(iterations.most_made[site], ++made[site]);
    });
  }
  return iterations;
}

}  // namespace

Advice advice_for_memory(const Capture& capture, const MemoryExhaustion& exhaustion) {
  Iterations iterations = count_made_tensors(capture);
  int64_t all = 0;
  int64_t kept = 0;       // Bytes that were allocated in earlier iterations.
  int64_t ambiguous = 0;  // Bytes from loops, which may or may not be of this iteration.
  for (const LiveTensors& live : capture.live) {
    if (!exhaustion.is_on(live.device)) continue;
    all += live.bytes;
    if (!live.operator_id) continue;
    const int64_t in_one_iteration = iterations.most_made[{*live.operator_id, live.frame}];
    // If the trace has a whole iteration in which this call stack allocates nothing, the stack's
    // tensors are weights or other long-lived state.
    const bool is_lasting_state =
        in_one_iteration == 0 && (iterations.count > 1 || iterations.has_first);
    if (in_one_iteration > 0 && live.count > kIterationsAlive * in_one_iteration) {
      kept += live.bytes;
    } else if (live.count >= kTensorsOfALoop && !is_lasting_state) {
      ambiguous += live.bytes;
    }
  }
  if (kept > 0 && 3 * kept >= all) return Advice::kFreeKeptTensors;
  return 10 * (kept + ambiguous) <= all ? Advice::kShrinkStep : Advice::kNone;
}

}  // namespace torchrepro::analysis
