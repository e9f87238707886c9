#include "replayer/report/verify_output.h"

#include <algorithm>

#include "base/assertion.h"
#include "base/text.h"
#include "formats/facts.h"
#include "replayer/analysis/bad_element_text.h"
#include "replayer/analysis/capture_contents.h"
#include "replayer/report/inconclusive_text.h"
#include "replayer/report/report_json.h"
#include "replayer/report/text_block.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

// Each SkipReason has its key in the JSON and its words here, in the order of the enumerators.
constexpr std::pair<const char*, const char*> kSkipReasonNames[] = {
    {"inputs_unknown", "with inputs that were not saved"},
    {"random", "random"},
    {"not_run", "not run"},
    {"no_reference", "that the CPU cannot run in float64"},
    {"not_comparable", "with no single right result"},
    {"sensitive", "too sensitive to rounding"}};

std::string name_output(const Capture& capture, const OutputId& output) {
  const auto& parameters = operator_of(capture, capture.ops[output.op]).parameters;
  const auto name = output.in_argument && output.slot < parameters.size()
                        ? std::string(parameter_display_name(parameters[output.slot].name))
                    : output.slot == 0 ? "result"
                                       : fmt::format("result {}", output.slot);
  return output.item ? fmt::format("{}[{}]", name, *output.item) : name;
}

std::vector<std::pair<std::string, View>> tensor_arguments(const Capture& capture, const Op& op) {
  std::vector<std::pair<std::string, View>> tensors;
  for (size_t i = 0; i < op.arguments.size(); ++i) {
    const auto name = parameter_display_name(operator_of(capture, op).parameters[i].name);
    for_each_view(op.arguments[i], [&](const View& view) { tensors.emplace_back(name, view); });
  }
  return tensors;
}

std::string where_it_ran(const Verification& found) {
  return (found.compiled ? "under torch.compile on " : "on ") + printable(found.device_type);
}

// Returns whether the job failed in its last step, so that the rest of the step never ran.
bool ends_in_error(const Capture& capture) {
  return std::ranges::any_of(capture.ops, [](const Op& op) {
    return op.ending == Ending::kRaised || op.ending == Ending::kUnfinished;
  });
}

std::string describe_gap(const Verification& found) {
  const int64_t all = found.checked + found.skipped();
  switch (found.gap.value()) {
    case CoverageGap::kOpsDropped:
      return "the recorder's journal was full, so the capture may lack a part of the step";
    case CoverageGap::kOpaqueLaunch:
      return "the step ran kernels outside PyTorch's dispatcher, and those kernels cannot be "
             "checked";
    case CoverageGap::kNoBackwardPass:
      return "the capture has an optimizer's ops, but no backward pass";
    case CoverageGap::kNoForwardPass: return "the capture has a backward pass, but no forward pass";
    case CoverageGap::kInputsUnknown:
      return fmt::format("the inputs of {} of {} are not known",
                         found.count_of(SkipReason::kInputsUnknown), count_of(all, "op"));
    case CoverageGap::kMostSkipped:
      return fmt::format("only {} of {} could be judged", found.checked, count_of(all, "op"));
  }
  fail_assertion("every gap has a text");
}

std::string describe_reason(const Capture& capture, const Verification& found, Mode mode) {
  if (found.inconclusive) return describe_inconclusive(capture, *found.inconclusive, mode);
  if (found.checked > 0) return describe_gap(found);
  if (found.skipped() > 0) return "no op could be judged";
  return found.compiled ? "the capture has no compiled code"
                        : "the capture has no op that computes values";
}

std::string describe_checked(const Verification& found) {
  if (found.checked_on_device == 0)
    return count_of(found.checked, "op") + ", against float64 on the CPU.";
  return fmt::format("{}, against float64: {} on the CPU, and {} of the same calls on {}.",
                     count_of(found.checked, "op"), found.checked - found.checked_on_device,
                     count_of(found.checked_on_device, "repeat"), printable(found.device_type));
}

// Adds the job's kernels that this mode does not run, and the flag that runs them.
void add_other_kernels(TextBlock& block, const Capture& capture, const Verification& found,
                       Mode mode) {
  if (found.compiled || found.checked == 0) return;
  if (mode == Mode::kCpu && !uses_only_cpu(capture))
    block.add("Not run", "The kernels of the job's GPU. --mode gpu checks those.");
  if (std::ranges::any_of(capture.ops,
                          [&](const Op& op) { return is_in_inductor_graph(capture, op); }))
    block.add("Not run", "The kernels that torch.compile made. --compiled checks those.");
}

// Says how to record more of the step, or returns an empty text if the capture has all of it.
std::string describe_better_recording(const Capture& capture, const Verification& found) {
  const bool lacks_bytes =
      found.count_of(SkipReason::kInputsUnknown) > 0 && count_saved(capture).unsaved > 0;
  if (!lacks_bytes && found.gap != CoverageGap::kOpsDropped) return "";
  return capture.facts.contains(facts::kSavesAll)
             ? "The step did not fit. Record it again with a larger --memory."
             : "`torchrepro record --at-step N` saves all the inputs of a step.";
}

void add_wrong_values(TextBlock& block, const Capture& capture, const Verification& found) {
  const Difference& wrong = found.wrong.value();
  const Op& op = capture.ops[wrong.output.op];
  block.headline = fmt::format("step {}: {} {}", op.step,
                               printable(wrong_value_message(capture, wrong)), where_it_ran(found));
  const OpSummary summary = summarize_op(capture, wrong.output.op);
  block.add("Where", describe_where(summary));
  block.add("Module", printable(summary.module));
  block.add("Op", summary.call);
  block.add("Strides", list_of(tensor_arguments(capture, op), [](const auto& tensor) {
              return fmt::format("{} {}", tensor.first, tensor.second.strides);
            }));
  block.add("What", fmt::format("{}{} is {:.7g}, and {:.7g} in float64 on the CPU.",
                                name_output(capture, wrong.output), at_position(wrong.position),
                                wrong.found, wrong.expected));
  block.add("Error", fmt::format("{:.3g}, where rounding explains {:.3g}. {} of {} {} off by more.",
                                 wrong.error, wrong.allowed, wrong.count, wrong.elements,
                                 wrong.count == 1 ? "is" : "are"));
  if (found.compiled) {
    block.add("Needs", found.compiled_ops.size() == 1
                           ? "This op alone is compiled wrongly."
                           : "These ops, compiled together: " +
                                 describe_ops(summarize_ops(capture, found.compiled_ops)) + ".");
  }
}

Json difference_json(const Capture& capture, const Difference& difference) {
  const Op& op = capture.ops[difference.output.op];
  const OpSummary summary = summarize_op(capture, difference.output.op);
  Json inputs = Json::array();
  for (const auto& [name, view] : tensor_arguments(capture, op))
    inputs.push_back({{"argument", name},
                      {"dtype", info(view.dtype).name},
                      {"shape", view.sizes},
                      {"strides", view.strides}});
  return with_location(
      {{"op", summary.operator_name}, {"phase", name_of(op.phase)}, {"step", op.step}},
      summary.source,
      {{"source", statement_json(summary.source)},
       {"module", or_null(summary.module)},
       {"inputs", inputs},
       {"output", name_output(capture, difference.output)},
       {"position", difference.position},
       {"value", difference.found},
       {"value_text", to_string(difference.found)},
       {"expected", difference.expected},
       {"error", difference.error},
       {"allowed", difference.allowed},
       {"bad_elements", difference.count}});
}

}  // namespace

std::string describe_verification(const Capture& capture, const Verification& found, Mode mode,
                                  const std::string& path) {
  TextBlock block;
  if (found.wrong) {
    add_wrong_values(block, capture, found);
  } else if (found.passed()) {
    block.headline = fmt::format("no wrong values {}{}", where_it_ran(found),
                                 ends_in_error(capture) ? ", up to the job's failure" : "");
  } else {
    block.headline = "cannot tell: " + printable(describe_reason(capture, found, mode));
  }
  if (found.checked > 0) block.add("Checked", describe_checked(found));
  if (found.sampled > 0)
    block.add("Sampled",
              count_of(found.sampled, "op") +
                  " on long lists of tensors. Only some tensors of each shape were checked.");
  std::vector<std::string> skipped;
  for (size_t i = 0; i < found.skip_counts.size(); ++i) {
    if (found.skip_counts[i] > 0)
      skipped.push_back(fmt::format("{} {}", found.skip_counts[i], kSkipReasonNames[i].second));
  }
  if (!skipped.empty())
    block.add("Skipped",
              fmt::format("{}: {}.", count_of(found.skipped(), "op"), fmt::join(skipped, ", ")));
  block.add_each("Near miss", found.near_misses, [&](const Difference& miss) {
    return fmt::format("{}: {:.3g}, of {:.3g} allowed",
                       describe_op(summarize_op(capture, miss.output.op)), miss.error,
                       miss.allowed);
  });
  if (found.wrong) {
    const auto flag = found.compiled       ? " --compiled"
                      : mode == Mode::kCpu ? ""
                                           : fmt::format(" --mode {}", name_of(mode));
    block.add("Share", "torchrepro minimize " + shell_quote(path) + flag);
  } else {
    add_other_kernels(block, capture, found, mode);
    block.add("Next", describe_better_recording(capture, found));
  }
  return to_text(block);
}

Json verification_json(const Capture& capture, const Verification& found, Mode mode) {
  Json failure;
  if (found.wrong) {
    const Failed failed{.op = found.wrong->output.op,
                        .message = wrong_value_message(capture, *found.wrong)};
    failure = failure_json(make_report(capture, {mode, {failed}}));
    failure.update(difference_json(capture, *found.wrong));
    failure["compiled_ops"] = nullptr;
    for (const size_t op : found.compiled_ops)
      failure["compiled_ops"].push_back(operator_of(capture, capture.ops[op]).name);
  }
  Json skipped = Json::object();
  for (size_t i = 0; i < found.skip_counts.size(); ++i)
    skipped[kSkipReasonNames[i].first] = found.skip_counts[i];
  Json near_misses = Json::array();
  for (const Difference& miss : found.near_misses)
    near_misses.push_back(difference_json(capture, miss));
  const bool is_inconclusive = !found.wrong && !found.passed();
  return {{"outcome", found.wrong       ? "failed"
                      : is_inconclusive ? "inconclusive"
                                        : "passed"},
          {"mode", found.compiled ? "compiled" : name_of(mode)},
          {"reason", is_inconclusive ? Json(describe_reason(capture, found, mode)) : Json()},
          {"failure", failure},
          {"ops_checked", found.checked},
          {"ops_checked_on_device", found.checked_on_device},
          {"ops_sampled", found.sampled},
          {"ops_skipped", found.skipped()},
          {"skipped", skipped},
          {"near_misses", near_misses}};
}

}  // namespace torchrepro
