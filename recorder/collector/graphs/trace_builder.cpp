#include "recorder/collector/graphs/trace_builder.h"

#include "pytorch/ops/names.h"

namespace torchrepro::collector {

TraceBuilder::TraceBuilder(Capture& capture) : capture_(capture) {
  for (uint32_t id = 0; id < capture.operators.size(); ++id) {
    // The journal's entry has more parameters than a capture's.
    if (capture.operators[id].name != ops::kCompiled)
      operators_[full_name(capture.operators[id])] = id;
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

Op TraceBuilder::unseen(const Op& like, const std::string& name, Value::List inputs,
                        Value::List written, Value::List results) {
  Op op = in_place_of(like);
  op.operator_id = add_operator({std::string(ops::kCompiled),
                                 "",
                                 Effect::kExternal,
                                 {{"inputs"}, {"name"}, {"written", Access::kWrite}}});
  op.arguments = {{std::move(inputs)}, {name}, {std::move(written)}};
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
          .graph_run = entry.graph_run};
}

}  // namespace torchrepro::collector
