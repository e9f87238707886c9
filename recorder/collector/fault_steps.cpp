#include "recorder/collector/fault_steps.h"

#include <algorithm>
#include <set>

#include "formats/facts.h"

namespace torchrepro::collector {

void add_fault_steps(const JournalReader& journal, const journal::EventRange& range, Facts& facts) {
  using journal::Kind;
  std::set<uint32_t> streams;
  std::vector<int64_t> steps;  // The step of each op, from the last window that the device began.
  // These count the ops before the last completed fence, and before the first incomplete fence.
  size_t finished = 0;
  std::optional<size_t> reached;
  bool is_stale = true;
  for (const Entry& event : journal.entries(journal::Log::kEvents, range)) {
    Cursor body(event.body);
    if (event.kind == Kind::kWindow) {
      is_stale = body.get<journal::Window>().id < range.first_window;
      if (reached) continue;
      steps.clear();
      finished = 0;
    } else if (event.kind == Kind::kBegin && !is_stale) {
      steps.push_back(body.get<journal::Begin>().step);
    } else if (event.kind == Kind::kFence && !is_stale) {
      const auto fence = body.get<journal::Fence>();
      streams.insert(fence.stream);
      if (reached) continue;
      (fence.word == journal::kFence ? finished : reached.emplace()) = steps.size();
    }
  }
  if (streams.empty() || steps.empty()) return;
  // A single stream runs its kernels in order. With several streams, any of the ops may have
  // faulted.
  std::span<const int64_t> candidates = steps;
  if (streams.size() == 1) {
    const size_t end = std::max<size_t>(reached.value_or(steps.size()), 1);
    candidates = candidates.first(end).subspan(std::min(finished, end - 1));
  }
  const auto [first, last] = std::ranges::minmax(candidates);
  facts[std::string(facts::kFirstFaultStep)] = std::to_string(first);
  facts[std::string(facts::kLastFaultStep)] = std::to_string(last);
}

}  // namespace torchrepro::collector
