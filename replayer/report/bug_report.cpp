#include "replayer/report/bug_report.h"

#include <fmt/format.h>

#include "base/text.h"
#include "formats/facts.h"
#include "replayer/report/origin_text.h"

namespace torchrepro {
namespace {

// In a fence that is longer than any run of backticks inside it.
std::string fenced(const std::string& text, std::string_view language = "text") {
  std::string fence = "```";
  while (text.find(fence) != std::string::npos) fence += '`';
  return fmt::format("{0}{1}\n{2}{3}{0}\n", fence, language, printable_lines(text),
                     text.ends_with('\n') ? "" : "\n");
}

std::string versions(const Capture& capture) {
  constexpr std::pair<std::string_view, std::string_view> kRows[] = {
      {"PyTorch version", facts::kTorch},
      {"Is debug build", facts::kDebugBuild},
      {"CUDA used to build PyTorch", facts::kCuda},
      {"ROCM used to build PyTorch", facts::kHip},
      {"OS", facts::kSystem},
      {"Libc version", facts::kLibc},
      {"Python version", facts::kPython},
      {"Python platform", facts::kPlatform},
      {"GPU models and configuration", facts::kGpu},
      {"CUDA runtime version", facts::kCudaRuntime},
      {"CUDA level of the driver", facts::kCudaDriver},
      {"cuDNN version", facts::kCudnnLoaded},
      {"CPU", facts::kProcessor},
      {"CPU capability", facts::kCpuCapability},
      {"Versions of relevant libraries", facts::kPackages}};
  std::string text;
  for (const auto& [label, key] : kRows) {
    if (const auto value = fact(capture, key); !value.empty())
      text += fmt::format("{}: {}\n", label, printable(value));
  }
  return text;
}

// No text from the capture goes into the cells.
std::string mode_table(const Modes& modes) {
  std::string table = "| Mode | The shrunk case |\n|---|---|\n";
  for (const auto& [name, diagnosis] : modes.by_name()) {
    table += fmt::format("| {} | {} |\n", name,
                         diagnosis->replay.failure() != nullptr ? "fails"
                         : diagnosis->replay.passed()           ? "passes"
                         : diagnosis->replay.lacks_gpu()        ? "not tried: no GPU"
                                                                : "cannot tell");
  }
  if (modes.compiled) table += "| torch.compile | fails |\n";
  return table;
}

std::string_view who_made_the_value(Recomputation::Result recomputed) {
  if (recomputed == Recomputation::Result::kDiverged)
    return "The job's device computed that value, and the CPU computes a valid one from the same "
           "inputs. So this script shows only the consequence. `torchrepro compare` on the job's "
           "capture names the op that computed it.";
  if (recomputed == Recomputation::Result::kUnknown)
    return "Refusing it is not a bug in PyTorch. How the job came to that value could not be "
           "checked, and this script does not show it.";
  return "This is a fault in the program or its data, not a bug in PyTorch.";
}

// Empty for a fault of PyTorch's.
std::string whose_fault(const BugReport& report) {
  const Failed& failure = report.failure;
  if (const auto operand = operand_of(report.capture, failure)) {
    return fmt::format(
        "The op is given a value that is not valid: `{}`{} {}",
        describe_bad_element(*operand, *failure.bad_element),
        report.repair_passes == true ? " With a valid value in its place, the op passes." : "",
        who_made_the_value(report.recomputed));
  }
  if (report.modes.compiled || report.wrong_values) return "";
  if (failure.non_finite)
    return "These inputs give a value that is not finite. That alone is no sign of a bug in "
           "PyTorch.";
  if (is_out_of_memory(failure.error_kind))
    return "The op needs more memory than was free. That alone is no sign of a bug in PyTorch.";
  if (is_fault_of_torch(failure)) return "";
  return "The op refuses these arguments by its own checks. Unless its documentation allows them, "
         "this is a fault in the program, not a bug in PyTorch.";
}

}  // namespace

std::string to_markdown(const BugReport& report) {
  const Capture& capture = report.capture;
  const Failed& failure = report.failure;
  const auto op = failure.op
                      ? fmt::format("`{}`", operator_of(capture, capture.ops[*failure.op]).name)
                      : "An op";
  const auto fault = whose_fault(report);
  std::string text = fmt::format(
      "### {}\n\n{} {} on `{}`{}:\n\n{}", fault.empty() ? "Describe the bug" : "What went wrong",
      op,
      report.wrong_values ? "differs from float64 on the CPU by more than rounding explains,"
                          : "fails",
      report.device_type,
      !report.modes.compiled ? ""
      : report.wrong_values  ? " under `torch.compile`"
                             : " under `torch.compile`, and passes without it",
      fenced(failure.message));
  if (!fault.empty()) text += "\n" + fault + "\n";
  text += fmt::format("\n{}\n\n{}",
                      report.script_confirmed ? "This script shows it:"
                                              : "This script was not confirmed to show it:",
                      fenced(report.script, "python"));
  if (const auto reported = fact(capture, facts::kReported); !reported.empty()) {
    text +=
        "\nThe job in which it was recorded ended with this error. Any words of its own are left "
        "out.\n\n" +
        fenced(reported);
  }
  if (!report.wrong_values) text += "\n" + mode_table(report.modes);
  return text + "\n### Versions\n\n" + fenced(versions(capture));
}

}  // namespace torchrepro
