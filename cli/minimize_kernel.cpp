#include "cli/minimize_kernel.h"

#include "base/error.h"
#include "cli/commands.h"
#include "formats/kernel_launch.h"
#include "minimizer/export/kernel_script.h"
#include "minimizer/public_errors.h"
#include "minimizer/shareable_case.h"
#include "pytorch/ops/display_name.h"
#include "replayer/analysis/diagnosis.h"
#include "replayer/analysis/faults/examine.h"
#include "replayer/analysis/faults/locate.h"
#include "replayer/engine/libraries.h"
#include "replayer/report/bug_report.h"
#include "replayer/report/minimize_output.h"

namespace torchrepro::cli {
namespace {

std::optional<Failed> fault_to_share(const Capture& capture, const ReplayOptions& options) {
  auto failure = recorded_fault(capture);
  if (!failure || !has_kernel_script(capture, *failure)) return std::nullopt;
  // A custom op whose library is loaded can be shrunk like any other op, on its device.
  if (options.mode != Mode::kCpu && was_loaded(operator_of(capture, capture.ops[*failure->op])))
    return std::nullopt;
  if (!failure->fault->is_examined) examine_fault(capture, *failure, options);
  return failure;
}

// Returns a capture with the op's shapes and none of its values.
Capture without_values(const Capture& capture, size_t op) {
  Capture alone = keep_ops(capture, {op});
  alone.ops[0].snapshots.clear();
  return minimizer::shareable_case(alone, "");
}

}  // namespace

bool minimize_kernel_fault(const Capture& capture, const CaptureFlags& flags,
                           ResultFolder& folder) {
  const auto failure = fault_to_share(capture, flags.replay);
  if (!failure) return false;
  const Op& op = capture.ops[*failure->op];
  const bool is_triton = is_opaque_launch(capture, op);
  if (is_triton && !flags.trusts_source) {
    throw InputError(
        "the failure is in a Triton kernel, and shrinking it runs code from the capture. "
        "If you trust the capture, add --trust.");
  }
  const bool was_launched = failure->fault->evidence != KernelFault::Evidence::kRefusedLaunch;
  const auto smallest = is_triton && was_launched
                            ? shrink_triton_launch(capture, *failure->op, flags.replay)
                            : nlohmann::json();
  const auto script = minimizer::kernel_script(capture, *failure, smallest);
  const Capture shared = without_values(capture, *failure->op);
  folder.write(shared, {{"repro.py", script.text}});

  const std::string name = ops::public_name(capture, op);
  MinimizeReport report{
      .search = {1, script.elements, smallest.is_null() ? 0 : smallest.at("tries").get<int64_t>()},
      .values_from_job = script.values_from_job,
      .strays_in_interpreter = !smallest.is_null()};
  if (is_triton) {
    report.kernel_source = name;
    report.unconfirmed_reason = minimizer::check_kernel_script(
        folder.path() / "repro.py", python_program(), flags.replay.memory);
  } else {
    report.custom_ops = {name};
    report.unconfirmed_reason = "it needs the module that defines the op";
  }
  const BugReport bug{.failure = {.message = minimizer::public_library_error(failure->message),
                                  .op = OpSummary{.operator_name = name}},
                      .responsibility = Responsibility::kOwnKernel,
                      .device_type = "cuda",
                      .script = script.text,
                      .script_confirmed = report.unconfirmed_reason.empty(),
                      .facts = shared.facts};
  folder.write(shared, {{"repro.py", script.text}, {"report.md", to_markdown(bug)}});
  report.folder = folder.path();
  if (flags.json) {
    print_json(minimized_json(report));
  } else {
    std::fputs((describe_search(report.search, script.text) + describe_minimized(report)).c_str(),
               stdout);
  }
  return true;
}

}  // namespace torchrepro::cli
