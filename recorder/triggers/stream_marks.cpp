#include "recorder/triggers/stream_marks.h"

namespace torchrepro::recorder {
namespace {

using Edge = journal::Fence::Edge;

constexpr int kOpsPerMark = 32;
// In a job's first ops it is not yet known which allocations an unseen kernel fills, so all get
// marks.
constexpr int64_t kOpsWhileLearning = 10'000;

// A kernel with 32-bit offsets cannot reach all of such a tensor.
bool is_huge(const Use& use) {
  return use.tensor->numel() > INT32_MAX ||
         (use.bytes.size() > INT32_MAX &&
          use.bytes.size() / static_cast<int64_t>(use.tensor->itemsize()) > INT32_MAX);
}

}  // namespace

void StreamMarks::compare(CallHistory& history, uint64_t scope, const c10::TensorImpl& tensor,
                          uint32_t argument) {
  for (const Novelty& novelty : history.add(tensor, argument))
    journal_.append(journal::Kind::kNovelty, buffer_.start(scope, novelty).bytes());
}

void StreamMarks::before_op(const HookedOp& op, c10::Device device,
                            const std::vector<Use>& arguments, OpenOp& open) {
  if (open.stream == 0) {
    // An extension allocates its output just before it launches its kernel.
    if (op.effect == Effect::kAllocate &&
        (device_ops_ < kOpsWhileLearning || filled_unseen_.count(open.frame) > 0)) {
      open.marked_stream = queue_.markable_stream(device);
    }
    return;
  }
  ++device_ops_;
  // Both streams get a mark at a change of streams. Otherwise the last ops of the old stream would
  // stay suspects although they had completed, and so would the first ops of a new stream that
  // waits.
  if (const uint32_t left = std::exchange(last_stream_, open.stream); left != open.stream) {
    queue_.mark(left);
    ops_until_mark_ = 0;
  }

  const bool is_foreign = op.effect == Effect::kExternal && op.collective == nullptr;
  bool is_scope = is_foreign;
  for (const Use& use : arguments) {
    is_scope |= is_huge(use);
    if (use.tracked->blank && !is_foreign && access_of(op, use) == Access::kRead) [[unlikely]]
      filled_unseen_.insert(use.tracked->made_at);
  }
  seen_kernels_ += is_foreign ? 1 : 0;
  if (is_foreign && op.id != kKernelLaunchId) {
    CallHistory& history = custom_ops_[op.id];
    history.begin_call();
    for (const Use& use : arguments) compare(history, open.serial, *use.tensor, use.slot);
  }
  if (!is_scope && --ops_until_mark_ > 0) return;
  ops_until_mark_ = kOpsPerMark;
  if (queue_.mark(open.stream, is_scope ? Edge::kOpens : Edge::kPrecedes, open.serial) && is_scope)
    open.marked_stream = open.stream;
}

void StreamMarks::after_op(const OpenOp& open) {
  const bool is_allocation = open.stream == 0;
  if (!is_allocation) return close(open.marked_stream, open.serial);
  // Several allocations in a row share one mark, and the next op gets another.
  if (std::exchange(ops_until_mark_, 0) != 0) queue_.mark(open.marked_stream);
}

void StreamMarks::close(uint32_t stream, uint64_t scope) {
  if (!queue_.mark(stream, Edge::kCloses, scope))
    journal_.append(journal::Kind::kUnmarked, buffer_.start(scope).bytes(), Need::kEssential);
}

StreamMarks::OpenFunction StreamMarks::begin_function(uint64_t site, std::string_view name,
                                                      journal::FunctionStart start,
                                                      c10::Device device,
                                                      FunctionArguments arguments) {
  const uint32_t stream = queue_.markable_stream(device);
  start.scope = next_scope_++;
  if (stream == 0 || !journal_.append(journal::Kind::kFunction, buffer_.start(start, name).bytes()))
    return {};
  CallHistory& history = functions_[site].history;
  history.begin_call();
  for (const auto& [tensor, argument] : arguments) compare(history, start.scope, *tensor, argument);
  if (!queue_.mark(stream, Edge::kOpens, start.scope)) return {};
  return {start.scope, stream, site, seen_kernels_};
}

void StreamMarks::end_function(const OpenFunction& open) {
  close(open.stream, open.scope);
  functions_[open.site].has_seen_kernel = seen_kernels_ != open.seen_kernels;
}

}  // namespace torchrepro::recorder
