#include "recorder/collector/memory/device_progress.h"

namespace torchrepro::collector {

DeviceProgress::DeviceProgress(std::span<const Entry> events, bool are_idle,
                               std::optional<uint64_t> dead_after)
    : are_idle_(are_idle), dead_after_(dead_after) {
  using journal::Kind;
  for (size_t place = 0; place < events.size(); ++place) {
    Cursor body(events[place].body);
    const Kind kind = events[place].kind;
    if (kind == Kind::kBegin) {
      ops_[body.get<uint64_t>()] = {place};
    } else if (kind == Kind::kEnd) {
      if (const auto op = ops_.find(body.get<uint64_t>()); op != ops_.end())
        op->second.ended = place;
    } else if (kind == Kind::kStream) {
      const auto op = body.get<uint64_t>();
      streams_.try_emplace(stream_changes_[op] = body.get<uint32_t>());
    } else if (kind == Kind::kFence) {
      const auto fence = body.get<journal::Fence>();
      Stream& stream = streams_[fence.stream];
      if (fence.word == journal::kFence) {
        stream = {place};
      } else {
        stream.not_reached = std::min(stream.not_reached, place);
      }
    }
  }
}

uint32_t DeviceProgress::stream_of(uint64_t op) const {
  const auto after = stream_changes_.upper_bound(op);
  if (after != stream_changes_.begin()) return std::prev(after)->second;
  // Only an allocation, which queues nothing, can come before the first change.
  return after != stream_changes_.end() ? after->second : 0;
}

void DeviceProgress::note_faulting_op(uint64_t op) {
  const auto found = ops_.find(op);
  if (found == ops_.end() || stream_of(op) == 0 || of(op) != Progress::kMayHaveRun) return;
  Stream& stream = streams_.at(stream_of(op));
  const auto [began, ended] = found->second;
  if (stream.not_reached < ended && ended != kNever) return;
  stream = {std::max(stream.passed, began), began};
  faulting_op_ = op;
}

Progress DeviceProgress::of(uint64_t op) const {
  const auto found = ops_.find(op);
  if (dead_after_ && op > *dead_after_) return Progress::kNotRun;
  if (found == ops_.end()) return Progress::kMayHaveRun;
  const auto [began, ended] = found->second;
  if (are_idle_) return ended != kNever ? Progress::kCompleted : Progress::kMayHaveRun;
  if (stream_of(op) == 0) return Progress::kMayHaveRun;
  const Stream& stream = streams_.at(stream_of(op));
  if (ended < stream.passed) return Progress::kCompleted;
  return began > stream.not_reached ? Progress::kNotRun : Progress::kMayHaveRun;
}

}  // namespace torchrepro::collector
