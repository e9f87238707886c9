#include "replayer/report/bug_report.h"

#include <fmt/format.h>

#include "base/text.h"
#include "formats/facts.h"
#include "replayer/report/origin_text.h"

namespace torchrepro {
namespace {

// Returns a code block whose fence is longer than any run of backticks in the text.
std::string fenced(const std::string& text, std::string_view language = "text") {
  std::string fence = "```";
  while (text.find(fence) != std::string::npos) fence += '`';
  return fmt::format("{0}{1}\n{2}{3}{0}\n", fence, language, printable_lines(text),
                     text.ends_with('\n') ? "" : "\n");
}

// The headings follow `python -m torch.utils.collect_env`, which PyTorch's maintainers know.
std::string environment_table(const Facts& known) {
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
  for (const auto& [heading, key] : kRows) {
    if (const auto found = known.find(key); found != known.end() && !found->second.empty())
      text += fmt::format("{}: {}\n", heading, printable(found->second));
  }
  return text;
}

// The cells hold only fixed words, so nothing needs to be escaped.
std::string mode_table(const BugReport& report) {
  using enum ReplayReport::Result;
  std::string table = "| Mode | The shrunk case |\n|---|---|\n";
  for (const auto& [name, replay] : report.modes) {
    table += fmt::format("| {} | {} |\n", name,
                         replay.result == kFailed   ? "fails"
                         : replay.result == kPassed ? "passes"
                         : replay.lacks_gpu         ? "not tried: no GPU"
                                                    : "cannot tell");
  }
  if (report.evidence.fails_only_when_compiled) table += "| torch.compile | fails |\n";
  return table;
}

std::string_view describe_responsibility(Responsibility responsibility) {
  using enum Responsibility;
  switch (responsibility) {
    case kPyTorch: break;
    case kOwnKernel:
      return "This kernel is not part of PyTorch. Its authors can tell whether it should accept "
             "this call.";
    case kInvalidValueFromProgram:
      return "This is a mistake in the program or its data, not a bug in PyTorch.";
    case kInvalidValueFromDevice:
      return "The job's device computed that value, and the CPU computes a valid one from the same "
             "inputs. So this script shows only the consequence. `torchrepro compare` on the job's "
             "capture names the op that computed it.";
    case kInvalidValueOfUnknownOrigin:
      return "Rejecting it is not a bug in PyTorch. How the job came to that value could not be "
             "checked, and this script does not show it.";
    case kNonFiniteResult:
      return "These inputs give a value that is not finite. That alone is no sign of a bug in "
             "PyTorch.";
    case kAutogradRule:
      return "Autograd does not allow this. It is a mistake in the program, not a bug in PyTorch.";
    case kLackOfMemory:
      return "The op needs more memory than was free. That alone is no sign of a bug in PyTorch.";
    case kArgumentError:
      return "The op rejects these arguments by its own checks. Unless its documentation allows "
             "them, this is a mistake in the program, not a bug in PyTorch.";
  }
  return "";
}

// Returns a sentence and a space if the op was given an invalid value.
std::string describe_invalid_value(const BugReport& report) {
  const auto& bad = report.failure.bad_value;
  if (!bad || !bad->rule) return "";
  return fmt::format(
      "The op is given a value that is not valid: `{}`{} ", describe_bad_value(*bad),
      report.passes_with_valid_value ? " With a valid value in its place, the op passes." : "");
}

// "`aten::embedding` fails on `cuda`"
std::string describe_symptom(const BugReport& report) {
  const auto& op = report.failure.op;
  const bool wrong_values = report.evidence.returns_wrong_values;
  return fmt::format(
      "{} {} on `{}`{}", op ? fmt::format("`{}`", op->operator_name) : "An op",
      wrong_values ? "differs from float64 on the CPU by more than rounding explains," : "fails",
      report.device_type,
      !report.evidence.fails_only_when_compiled ? ""
      : wrong_values                            ? " under `torch.compile`"
                                                : " under `torch.compile`, and passes without it");
}

}  // namespace

std::string to_markdown(const BugReport& report) {
  const bool is_bug = report.responsibility == Responsibility::kPyTorch;
  std::string text =
      fmt::format("### {}\n\n{}:\n\n{}", is_bug ? "Describe the bug" : "What went wrong",
                  describe_symptom(report), fenced(report.failure.message));
  if (!is_bug) {
    text += fmt::format("\n{}{}\n", describe_invalid_value(report),
                        describe_responsibility(report.responsibility));
  }
  text += fmt::format("\n{}\n\n{}",
                      report.script_confirmed ? "This script shows it:"
                                              : "This script was not confirmed to show it:",
                      fenced(report.script, "python"));
  if (!report.job_error.empty()) {
    text +=
        "\nThe job in which it was recorded ended with this error. Any text that the job itself "
        "wrote is left out.\n\n" +
        fenced(report.job_error);
  }
  if (!report.evidence.returns_wrong_values && !report.modes.empty())
    text += "\n" + mode_table(report);
  return text + "\n### Versions\n\n" + fenced(environment_table(report.facts));
}

}  // namespace torchrepro
