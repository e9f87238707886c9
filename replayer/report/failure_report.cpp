#include <algorithm>

#include "base/text.h"
#include "formats/kernel_launch.h"
#include "replayer/analysis/bad_element_text.h"
#include "replayer/analysis/samples/batch_defect.h"
#include "replayer/report/report_parts.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

// Says what is wrong in the user's terms where a kernel's own message would be cryptic.
std::string summarize_failure(const Capture& capture, const Failed& failure) {
  using ops::Role;
  const auto operand = operand_of(capture, failure);
  if (!operand) return failure.message;
  const auto value = to_string(failure.bad_element->value);
  const int64_t limit = operand->limit.value_or(0);
  switch (operand->check->role) {
    case Role::kLabel:
      if (!operand->limit) return fmt::format("label {} is negative", value);
      return fmt::format("label {} is out of range for {} {}", value, limit,
                         limit == 1 ? "class" : "classes");
    case Role::kToken:
      return fmt::format("id {} is out of range for an embedding of {}", value,
                         count_of(limit, "row"));
    case Role::kIndex: return fmt::format("index {} is out of range for size {}", value, limit);
    case Role::kCount: return fmt::format("count {} is not valid", value);
    default: return failure.message;
  }
}

BadValueReport report_bad_element(const ops::CheckedOperand& operand, const BadElement& element) {
  // The checked operand may be only one row of the op's argument.
  Shape position = element.position;
  if (operand.row) position.insert(position.begin(), *operand.row);
  return {.tensor = fmt::format("{}{}", parameter_display_name(operand.check->operand),
                                operand.holds_coordinates ? ".indices()" : ""),
          .position = position,
          .value = element.value,
          .bad_elements = element.count,
          .elements = element_count(operand.view.sizes),
          .rule = BrokenRule{.parameter = std::string(operand.check->operand),
                             .valid_values = valid_values(operand),
                             .limit = operand.limit,
                             .is_for_labels = operand.check->role == ops::Role::kLabel,
                             .is_for_one_row = operand.row.has_value()}};
}

std::string parameter_holding(const Capture& capture, const Op& op, const View& wanted) {
  std::string name = "self";
  for (size_t i = op.arguments.size(); i-- > 0;) {
    for_each_view(op.arguments[i], [&](const View& view) {
      if (view == wanted) name = operator_of(capture, op).parameters[i].name;
    });
  }
  return std::string(parameter_display_name(name));
}

// A Triton launch's results are the arguments that the kernel may have written to.
std::string output_holding(const Capture& capture, const Op& op, const View* wanted) {
  if (wanted == nullptr || !is_triton_launch(capture, op)) return "output";
  std::vector<View> results;
  for_each_view(op.results, [&](const View& view) { results.push_back(view); });
  auto place = std::ranges::find(results, *wanted) - results.begin();
  for (const NamedTensor& tensor : named_tensors_of(capture, op)) {
    if (tensor.is_written && place-- == 0) return printable(tensor.name);
  }
  return "output";
}

BadValueReport report_non_finite_value(const Capture& capture, const Op& op,
                                       const NonFinite& found) {
  const bool is_input = found.source == NonFinite::Source::kAlreadyInInput;
  const auto views = is_input ? reads_of(capture, op) : writes_of(capture, op);
  const View* view = found.tensor < views.size() ? &views[found.tensor] : nullptr;
  return {.tensor = is_input && view != nullptr ? parameter_holding(capture, op, *view)
                                                : output_holding(capture, op, view),
          .position = found.position,
          .value = found.value,
          .bad_elements = found.count > 0 ? std::optional(found.count) : std::nullopt,
          .elements = view != nullptr ? element_count(view->sizes) : 0,
          .operands = found.operands};
}

OriginReport report_origin(const Capture& capture, const Diagnosis& diagnosis,
                           std::optional<size_t> failing_op) {
  using enum OriginReport::Evidence;
  const Origin& origin = diagnosis.origin;
  OriginReport report{.kind = origin.kind,
                      .produced_by = origin.produced_by,
                      .changed_by = summarize_ops(capture, origin.changed_by),
                      .evidence = origin.by_trial    ? kFailsAlone
                                  : origin.by_length ? kOnlyPaddedSample
                                  : origin.is_alone  ? kOnlySample
                                                     : kTraced,
                      .field = origin.field,
                      .row = origin.row,
                      .position = origin.position,
                      .edited_at = user_location(capture, origin.edit_frame),
                      .has_unrecorded_write = origin.unrecorded_write};
  report.path.assign(report.changed_by.rbegin(), report.changed_by.rend());
  std::erase_if(report.path, [&](const OpSummary& op) { return op.index == failing_op; });
  if (origin.lookup)
    report.lookup = {summarize_op(capture, origin.lookup->op), origin.lookup->position};
  if (origin.samples)
    report.samples = {report_dataset(loader_behind(capture, diagnosis)), *origin.samples};
  return report;
}

std::optional<FirstNanReport> report_first_nan(const Capture& capture, const Diagnosis& diagnosis,
                                               const Failed& failure) {
  const Failed& first = diagnosis.first_nan ? *diagnosis.first_nan : failure;
  if (!first.op || !first.non_finite) return std::nullopt;
  return FirstNanReport{.op = summarize_op(capture, *first.op),
                        .source = first.non_finite->source,
                        .message = first.message,
                        .spread_by = summarize_ops(capture, first.non_finite->spread_by),
                        .is_the_failure = !diagnosis.first_nan};
}

FailureReport::InJob how_the_job_reported(const Capture& capture, const JobEnd& job,
                                          const Failed& failure) {
  using enum FailureReport::InJob;
  const Op& op = capture.ops[*failure.op];
  if (failure.unnoticed) {
    const bool wraps = is_in_inductor_graph(capture, op) && as_real(failure.bad_element->value) < 0;
    return wraps ? kIndexWrapped : kNotChecked;
  }
  if (failure.fault && failure.fault->evidence == KernelFault::Evidence::kRefusedLaunch)
    return kDuringOp;
  if (job.fatal_op == failure.op) return op.ending == Ending::kRaised ? kRaisedByOp : kDuringOp;
  const bool in_same_graph =
      job.fatal_op && op.graph_run != 0 && capture.ops[*job.fatal_op].graph_run == op.graph_run;
  return in_same_graph ? kDuringOp : kLater;
}

void add_stack_and_graph(FailureReport& report, const Capture& capture, const Op& op) {
  bool is_past_source = false;
  for (const Frame* frame : stack_of(capture, op)) {
    report.stack.push_back(location_of(capture, *frame));
    if (!frame->installed && std::exchange(is_past_source, true))
      report.callers.push_back(report.stack.back());
  }
  if (const GraphRun* run = graph_run_of(capture, op)) {
    report.graph = is_in_inductor_graph(capture, op) ? FailureReport::Graph::kInductor
                                                     : FailureReport::Graph::kCuda;
    report.graph_launched_at = user_location(capture, run->frame);
  }
}

}  // namespace

DivergenceReport report_divergence(const Capture& capture, const Divergence& divergence) {
  return {summarize_op(capture, divergence.op), divergence.position, divergence.on_device,
          divergence.on_cpu, divergence.repeated};
}

FailureReport report_failure(const Capture& capture, const Diagnosis& diagnosis,
                             const Failed& failure) {
  FailureReport report{.message = failure.message,
                       .summary = summarize_failure(capture, failure),
                       .certainty = failure.certainty,
                       .origin = report_origin(capture, diagnosis, failure.op)};
  if (!failure.op) {
    report.is_in_loader = diagnosis.findings != nullptr;
    report.is_in_input = report.is_in_loader && !diagnosis.findings->op;
    return report;
  }
  const Op& op = capture.ops[*failure.op];
  const JobEnd& job = diagnosis.job;
  report.op = summarize_op(capture, *failure.op);
  report.is_in_input =
      failure.non_finite && failure.non_finite->source == NonFinite::Source::kAlreadyInInput;
  add_stack_and_graph(report, capture, op);
  if (!failure.bad_element && job.fatal_op == failure.op)
    report.rejected_tensors = report_rejected_tensors(capture, job);
  report.in_job = how_the_job_reported(capture, job, failure);
  if (job.fatal_op) report.reported_at = calling_location(capture, *job.fatal_op);
  if (const auto operand = operand_of(capture, failure)) {
    report.bad_value = report_bad_element(*operand, *failure.bad_element);
  } else if (failure.non_finite) {
    report.bad_value = report_non_finite_value(capture, op, *failure.non_finite);
  }
  if (failure.fault) add_kernel_fault(report, capture, failure);
  report.first_nan = report_first_nan(capture, diagnosis, failure);
  if (const auto& divergence = diagnosis.recomputation.divergence)
    report.divergence = report_divergence(capture, *divergence);
  report.is_decided_by_rounding =
      diagnosis.recomputation.result == Recomputation::Result::kWithinRounding;
  return report;
}

}  // namespace torchrepro
