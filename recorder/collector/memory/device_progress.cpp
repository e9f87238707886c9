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
      add_fence(body.get<journal::Fence>(), place);
    } else if (kind == Kind::kUnmarked) {
      std::erase_if(scopes_, [scope = body.get<uint64_t>()](const OpenScope& open) {
        return open.subject == scope;
      });
    } else if (kind == Kind::kWindow) {
      // The closing mark may have been lost between two windows.
      std::erase_if(scopes_, [](const OpenScope& open) { return !open.has_closing_mark; });
    }
  }
}

void DeviceProgress::add_fence(const journal::Fence& fence, size_t place) {
  using Edge = journal::Fence::Edge;
  // Such a mark follows its op's record in the journal, but precedes the op's kernel in the stream.
  if (const auto op = ops_.find(fence.subject); op != ops_.end() && fence.edge != Edge::kCloses)
    op->second.began = place + 1;
  Stream& stream = streams_[fence.stream];
  const auto closed = fence.edge == Edge::kCloses
                          ? std::ranges::find(scopes_, fence.subject, &OpenScope::subject)
                          : scopes_.end();
  if (fence.word != journal::kFence) {
    if (closed != scopes_.end()) closed->has_closing_mark = true;
    stream.not_reached = std::min(stream.not_reached, place);
    return;
  }
  stream = {place};
  if (closed != scopes_.end()) scopes_.erase(closed);
  if (fence.edge == Edge::kOpens) scopes_.push_back({fence.subject, fence.stream});
}

std::set<uint32_t> DeviceProgress::halted_streams() const {
  std::set<uint32_t> halted;
  for (const auto& [number, stream] : streams_) {
    if (stream.not_reached != kNever) halted.insert(number);
  }
  return halted;
}

std::set<uint32_t> DeviceProgress::streams_in_scopes() const {
  std::set<uint32_t> streams;
  for (const OpenScope& open : scopes_) streams.insert(open.stream);
  return streams;
}

std::optional<uint64_t> DeviceProgress::innermost_scope(uint32_t stream) const {
  std::optional<uint64_t> innermost;
  for (const auto& open : scopes_) {
    if (open.stream == stream) innermost = open.subject;
  }
  return innermost;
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
