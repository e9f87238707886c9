#include "replayer/report/op_summary.h"

#include "formats/facts.h"
#include "formats/kernel_launch.h"
#include "formats/python_error_text.h"
#include "pytorch/ops/display_name.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {

std::string path_in_job(const Capture& capture, const std::string& path) {
  const auto folder = fact(capture, facts::kDirectory) + "/";
  return folder.size() > 1 && path.starts_with(folder) ? path.substr(folder.size()) : path;
}

SourceLocation location_of(const Capture& capture, const Frame& frame) {
  return {frame.file, path_in_job(capture, frame.file), frame.line, frame.function, frame.text};
}

std::optional<SourceLocation> user_location(const Capture& capture, uint32_t frame) {
  const Frame* source = source_of(capture, frame);
  return source != nullptr ? std::optional(location_of(capture, *source)) : std::nullopt;
}

std::optional<SourceLocation> calling_location(const Capture& capture, size_t op) {
  // A device's backward pass runs on a thread with no Python frames, while the caller waits.
  const bool in_backward = capture.ops[op].phase == Phase::kBackward;
  while (op > 0 && capture.ops[op].phase == Phase::kBackward) --op;
  auto location = user_location(capture, capture.ops[op].frame);
  const auto traceback = fact(capture, facts::kTraceback);
  if (location && in_backward && !traceback.empty() &&
      !traceback_has_line(traceback, location->file, location->line))
    return std::nullopt;
  return location;
}

OpSummary summarize_op(const Capture& capture, size_t op) {
  const Op& entry = capture.ops[op];
  const Frame* source = source_of(capture, entry);
  return {.index = op,
          .operator_name = operator_of(capture, entry).name,
          .public_name = ops::public_name(capture, entry),
          .display_name = ops::display_name(capture, entry),
          .call = describe_call(capture, entry),
          .is_opaque_launch = is_opaque_launch(capture, entry),
          .phase = entry.phase,
          .step = entry.step,
          .source = source != nullptr ? std::optional(location_of(capture, *source)) : std::nullopt,
          .source_is_of_forward_op = is_placed_at_forward_op(capture, entry),
          .module = module_of(capture, entry)};
}

std::vector<OpSummary> summarize_ops(const Capture& capture, const std::vector<size_t>& ops) {
  std::vector<OpSummary> summaries;
  summaries.reserve(ops.size());
  for (const size_t op : ops) summaries.push_back(summarize_op(capture, op));
  return summaries;
}

}  // namespace torchrepro
