#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "diagnosis/words.h"
#include "formats/facts.h"
#include "minimizer/export/exporters.h"
#include "minimizer/numbers.h"
#include "minimizer/operands.h"
#include "minimizer/scrub.h"

namespace torchrepro::minimizer {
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

// Only words of ours go into the cells.
std::string mode_table(const Modes& modes) {
  std::string table = "| Mode | The shrunk case |\n|---|---|\n";
  for (const auto& [name, diagnosis] : modes.by_name()) {
    const auto* open = std::get_if<Inconclusive>(&diagnosis->replay.outcome);
    table += fmt::format("| {} | {} |\n", name,
                         diagnosis->replay.failure() != nullptr ? "fails"
                         : open == nullptr                      ? "passes"
                         : open->mode_unavailable               ? "not tried: no GPU"
                                                                : "cannot tell");
  }
  return table;
}

int64_t count_real(const Snapshot& snapshot) {
  const Bytes bytes = snapshot.bytes.read_all();
  const Bytes zero = element_bytes(snapshot.view.dtype, 0);
  const Bytes one = element_bytes(snapshot.view.dtype, 1);
  int64_t count = 0;
  for (size_t at = 0; at < bytes.size(); at += zero.size()) {
    const auto element = std::span(bytes).subspan(at, zero.size());
    count += std::ranges::equal(element, zero) || std::ranges::equal(element, one) ? 0 : 1;
  }
  return count;
}

}  // namespace

std::vector<std::string> real_values(const Capture& minimized) {
  std::vector<std::string> tensors;
  for (const auto& op : minimized.ops) {
    const auto& parameters = operator_of(minimized, op).parameters;
    for (const auto& snapshot : op.snapshots) {
      std::string name = "a tensor";
      for (size_t i = 0; i < parameters.size(); ++i) {
        for_each_view(op.arguments[i], [&](const View& view) {
          if (without_repeats(view) == snapshot.view)
            name = parameters[i].name == "self" ? "input" : parameters[i].name;
        });
      }
      if (const int64_t count = count_real(snapshot); count > 0)
        tensors.push_back(fmt::format("{} ({})", name, count_of(count, "value")));
    }
  }
  return tensors;
}

std::string markdown_report(const Minimized& minimized, const Modes& modes,
                            const std::string& script, bool verified) {
  const Capture& capture = minimized.capture;
  const Failed& failure = minimized.failure;
  const auto op = failure.op
                      ? fmt::format("`{}`", operator_of(capture, capture.ops[*failure.op]).name)
                      : "An op";
  std::string text = fmt::format("### Describe the bug\n\n{} fails on `{}`:\n\n{}", op,
                                 minimized.device_type, fenced(without_paths(failure.message)));
  if (const auto operand = operand_of(capture, failure); operand && failure.offence) {
    text += fmt::format(
        "\nThe cause is `{}`{}\n", describe_offence(*operand, *failure.offence),
        minimized.repair_passes == true ? " With a valid value in its place, the op passes." : "");
  }
  text +=
      fmt::format("\n{}\n\n{}",
                  verified ? "This script shows it:" : "This script was not confirmed to show it:",
                  fenced(script, "python"));
  if (const auto reported = fact(capture, facts::kReported); !reported.empty()) {
    text += "\nThe job in which it was recorded ended with:\n\n" + fenced(reported);
  }
  return text + "\n" + mode_table(modes) + "\n### Versions\n\n" + fenced(versions(capture));
}

}  // namespace torchrepro::minimizer
