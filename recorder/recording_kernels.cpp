// The part of the Recording that follows work which bypasses the dispatcher: graphs, and the
// kernels that autograd functions launch.

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "pytorch/device/device.h"
#include "recorder/journal/warning.h"
#include "recorder/recording.h"

namespace torchrepro::recorder {
namespace {

constexpr size_t kGraphPart = 16 << 10;  // A part fits well within the smallest segment.

}  // namespace

uint32_t Recording::define_graph(std::span<const std::byte> body) {
  const std::lock_guard lock(mutex_);
  if (frozen_ || graph_bytes_ + std::ssize(body) > journal_.capacity() / 8) return 0;
  graph_bytes_ += std::ssize(body);
  const uint32_t id = ++last_graph_;
  for (; !body.empty(); body = body.subspan(std::min(body.size(), kGraphPart))) {
    buffer_.start(id).put_raw(body.data(), std::min(body.size(), kGraphPart));
    if (!journal_.define(journal::Kind::kGraph, buffer_.bytes())) return 0;
  }
  return id;
}

void Recording::begin_cuda_graph(std::shared_ptr<CudaGraphOps> graph) {
  const std::lock_guard lock(mutex_);
  if (open_cuda_graph_) {
    // Two threads capture at once, or a capture was never ended.
    open_cuda_graph_->mark_incomplete();
    graph->mark_incomplete();
  }
  open_cuda_graph_ = std::move(graph);
  graph_marks_.emplace(queue_);
  storages_.set_capturing(true);
}

void Recording::mark_op_in_graph(const HookedOp& op, Arguments arguments, c10::Device device,
                                 OpenOp& open) {
  if (!graph_marks_) return;
  graph_marks_->note_op(device::current_stream(device));
  if (op.effect != Effect::kExternal || op.collective != nullptr) return;
  uint64_t kernel = op.id;
  if (op.id == kKernelLaunchId) {
    const Argument& name = arguments[find_parameter(op.description, "name").value()];
    kernel = std::hash<std::string>()(std::get<const c10::IValue*>(name)->toStringRef());
  }
  open.marked_in_graph = graph_marks_->open(open.serial, kernel);
}

void Recording::end_cuda_graph(CudaGraphOps& graph) {
  const std::lock_guard lock(mutex_);
  if (open_cuda_graph_.get() == &graph) {
    if (graph_marks_ && graph_marks_->are_conclusive()) graph.note_conclusive_marks();
    open_cuda_graph_ = nullptr;
  }
  storages_.set_capturing(open_cuda_graph_ != nullptr);
}

void Recording::note_freed_in_graph(CudaGraphOps& graph, size_t storage) {
  std::unique_lock lock(mutex_);
  if (!frozen_) graph.note_freed(storage, stacks_.current(lock).frame);
}

void Recording::check_graph_memory(const CudaGraphOps& graph, const OpenOp& open) {
  const std::lock_guard lock(mutex_);
  if (!frozen_ && !met_fault_) {
    for (const auto& [device, memory] : graph.marked_memory()) blocks_.add_memory(device, memory);
  }
  auto freed = graph.first_freed_use();
  if (!freed || frozen_ || windows_.current() == 0) return;
  freed->launch = open.serial;
  if (freed->is_unmapped)
    journal_.append(journal::Kind::kFreedMemory, buffer_.start(*freed).bytes());
  if (std::exchange(has_warned_of_graph_, true)) return;
  const auto at = [&](uint32_t frame) {
    const std::string place = stacks_.user_place_of(frame);
    return place.empty() ? "" : " at " + printable(place);
  };
  warn_once(fmt::format(
      "the CUDA graph that is launched{} uses a tensor{} that the job has freed{} since the graph "
      "was captured. The graph may now fault, or overwrite other tensors.",
      at(open.frame), at(freed->used_at), at(freed->freed_at)));
}

StreamMarks::OpenFunction Recording::begin_function(std::string_view name, bool is_backward,
                                                    c10::Device device,
                                                    StreamMarks::FunctionArguments arguments) {
  const uint64_t site = std::hash<std::string_view>()(name) + (is_backward ? 1 : 0);
  std::unique_lock lock(mutex_);
  if (frozen_ || open_cuda_graph_ || !stream_marks_.wants_function(site)) return {};
  // In a backward pass, the thread's stack does not show the line that called the function.
  const uint32_t frame = is_backward ? 0 : stacks_.current(lock).frame;
  if (frozen_ || windows_.current() == 0) return {};
  return stream_marks_.begin_function(
      site, name, {.step = step_, .frame = frame, .is_backward = is_backward}, device, arguments);
}

void Recording::end_function(const StreamMarks::OpenFunction& open) {
  const std::lock_guard lock(mutex_);
  if (!frozen_ && windows_.current() != 0) stream_marks_.end_function(open);
}

}  // namespace torchrepro::recorder
