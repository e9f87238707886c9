#include "recorder/collector/find_stop.h"

#include <algorithm>

#include "pytorch/ops/moves.h"
#include "recorder/collector/memory/device_progress.h"

namespace torchrepro::collector {
namespace {

// Views and allocations launch nothing, and a copy between the host and a device cannot fault.
bool may_run_kernel(const Capture& capture, const Op& op) {
  const Effect effect = operator_of(capture, op).effect;
  if (effect == Effect::kView || effect == Effect::kAllocate) return false;
  const auto* move = ops::move_of(capture, op);
  bool uses_host = false;
  for_each_view_in_op(
      op, [&](const View& view) { uses_host |= capture.storages[view.storage].device.is_cpu(); });
  return move == nullptr || !move->whole_copy || !uses_host;
}

void add_freed_memory(DeviceStop& stop, const Capture& capture, const journal::FreedUse& use) {
  const auto found = std::ranges::find_if(stop.ops, [&](size_t index) {
    const Op& op = capture.ops[index];
    return op.serial == use.launch && op.frame == use.used_at &&
           operator_of(capture, op).name == capture.operators[use.operator_id].name;
  });
  if (found != stop.ops.end()) stop.freed = {*found, use.freed_at, use.bytes};
}

void add_scope(DeviceStop& stop, const Capture& capture, uint64_t scope, const Scopes& scopes) {
  const auto found = scopes.find(scope);
  const Scope details = found != scopes.end() ? found->second : Scope();
  // Another thread may have queued its own kernels between the scope's marks.
  const auto thread_of = [&](size_t op) { return capture.ops[op].on_other_thread; };
  if (std::ranges::adjacent_find(stop.ops, std::not_equal_to(), thread_of) != stop.ops.end())
    return;
  const auto op =
      std::ranges::find(stop.ops, scope, [&](size_t index) { return capture.ops[index].serial; });
  if (op == stop.ops.end()) {
    stop.inside_function = details.function;
  } else if (capture.ops[*op].graph_run != 0) {
    stop.inside_graph_run = capture.ops[*op].graph_run;
  } else {
    stop.inside_op = *op;
  }
  stop.novelties = details.novelties;
  if (details.freed) add_freed_memory(stop, capture, *details.freed);
}

// The device was inside a launch of a CUDA graph, and the graph's own marks say in which op.
void narrow_to_marked_op(DeviceStop& stop, const Capture& capture, uint32_t graph_mark) {
  const auto serial_of = [&](size_t op) { return capture.ops[op].serial_in_graph; };
  const auto marked = std::ranges::find_if(
      stop.ops, [&](size_t op) { return static_cast<uint32_t>(serial_of(op)) == graph_mark; });
  if (marked == stop.ops.end()) return;
  // The ops that a custom op has called began after the custom op, and precede it in the trace.
  auto first = marked;
  while (first != stop.ops.begin() && serial_of(*std::prev(first)) > serial_of(*marked)) --first;
  if (first != stop.ops.begin()) stop.last_completed = *std::prev(first);
  if (std::next(marked) != stop.ops.end()) stop.first_not_run = *std::next(marked);
  stop.inside_graph_run = 0;
  stop.inside_op = *marked;
  stop.ops = std::vector(first, std::next(marked));
  if (stop.freed && !std::ranges::binary_search(stop.ops, stop.freed->op)) stop.freed.reset();
}

}  // namespace

std::optional<DeviceStop> find_device_stop(const Capture& capture, std::span<const Entry> events,
                                           const Scopes& scopes, uint32_t graph_mark) {
  const DeviceProgress progress(events, /*are_idle=*/false, /*dead_after=*/std::nullopt);
  DeviceStop stop;
  std::set<uint32_t> streams = progress.streams_in_scopes();
  std::vector<size_t> on_device;
  for (size_t index = 0; index < capture.ops.size(); ++index) {
    const Op& op = capture.ops[index];
    if (device_of(capture, op).is_cpu() || operator_of(capture, op).effect == Effect::kView)
      continue;
    on_device.push_back(index);
    if (progress.of(op.serial) != Progress::kMayHaveRun || !may_run_kernel(capture, op)) continue;
    stop.ops.push_back(index);
    streams.insert(progress.stream_of(op.serial));
  }
  if (streams.empty()) streams = progress.halted_streams();
  if (streams.empty()) return std::nullopt;
  stop.on_several_streams = streams.size() > 1;
  if (stop.on_several_streams) return stop;

  for (const size_t index : on_device) {
    const uint64_t serial = capture.ops[index].serial;
    if (progress.stream_of(serial) != *streams.begin() || stop.first_not_run) continue;
    if (progress.of(serial) == Progress::kCompleted) stop.last_completed = index;
    if (progress.of(serial) == Progress::kNotRun) stop.first_not_run = index;
  }
  if (const auto scope = progress.innermost_scope(*streams.begin()))
    add_scope(stop, capture, *scope, scopes);
  if (stop.inside_graph_run != 0 && graph_mark != 0) narrow_to_marked_op(stop, capture, graph_mark);
  return stop;
}

}  // namespace torchrepro::collector
