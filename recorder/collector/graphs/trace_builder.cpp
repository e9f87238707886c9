#include "recorder/collector/graphs/trace_builder.h"

#include "formats/kernel_launch.h"

namespace torchrepro::collector {

TraceBuilder::TraceBuilder(Capture& capture) : capture_(capture) {
  for (uint32_t id = 0; id < capture.operators.size(); ++id) {
    // The launch operator is not reused, because it has more parameters in a journal than in a
    // capture.
    if (!is_opaque_launch(capture.operators[id])) operators_[full_name(capture.operators[id])] = id;
  }
}

uint32_t TraceBuilder::add_storage(const Device& device) {
  capture_.storages.push_back({device});
  return capture_.storages.size() - 1;
}

uint32_t TraceBuilder::add_operator(const Operator& op) {
  const auto [entry, added] = operators_.try_emplace(full_name(op), capture_.operators.size());
  if (added) capture_.operators.push_back(op);
  return entry->second;
}

uint32_t TraceBuilder::add_frame(const Frame& frame) {
  const auto [entry, added] = frames_.try_emplace(
      {frame.caller, frame.file, frame.line, frame.module}, capture_.frames.size() + 1);
  if (added) capture_.frames.push_back(frame);
  return entry->second;
}

Op TraceBuilder::opaque_launch(const Op& like, KernelLaunch launch, Value::List results) {
  Op op = in_place_of(like);
  op.operator_id = add_operator(kernel_launch_operator());
  op.arguments = arguments_of(std::move(launch));
  op.results = {{std::move(results)}};
  return op;
}

Op in_place_of(const Op& entry) {
  return {.phase = entry.phase,
          .step = entry.step,
          .frame = entry.frame,
          .forward_frame = entry.forward_frame,
          .settings = entry.settings,
          .default_dtype = entry.default_dtype,
          .on_other_thread = entry.on_other_thread,
          .graph_run = entry.graph_run,
          .serial = entry.serial};
}

}  // namespace torchrepro::collector
