#include "report/process_text.h"

#include <algorithm>

#include "base/file.h"
#include "base/text.h"
#include "formats/facts.h"
#include "report/explanation.h"
#include "report/peers_text.h"
#include "report/sample_text.h"
#include "report/trace_text.h"

namespace torchrepro {

std::string describe_failed_process(std::span<const NamedCapture> job, const Diagnosis& diagnosis,
                                    const PeerFindings& findings) {
  const auto& [path, capture] = job[0];
  Explanation explanation = explain_job(capture, diagnosis);
  const auto name = shell_quote(path);
  const auto size = format_size(static_cast<int64_t>(std::filesystem::file_size(path)));
  const auto peers = describe_peers(job, findings);
  if (has_nothing_to_explain(diagnosis) && findings.last_collectives.empty()) {
    return fmt::format(
        "\n{}  No op raised this, and no saved label or index is out of range. Capture: {} "
        "({})\n{}",
        to_text(explanation), name, size, format_lines(peers));
  }
  explanation.lines.insert(explanation.lines.end(), peers.begin(), peers.end());
  Explanation files;
  files.add("Capture", fmt::format("{} ({}; holds your weights and batch)", name, size));
  files.add("Find all", describe_scan_command(capture, diagnosis, path));
  const Failed* failure = diagnosis.replay.failure();
  if (diagnosis.recomputation.divergence) {
    files.add("Compare", "torchrepro compare " + name);
  } else if (failure == nullptr) {
    files.add("Replay", "torchrepro replay " + name);
  } else if (failure->op || diagnosis.findings == nullptr) {
    files.add("Share", "torchrepro minimize " + name);
  }
  return fmt::format("\n{}\n{}", to_text(explanation), format_lines(files.lines));
}

std::string describe_saved_step(const NamedCapture& step) {
  const auto& [path, capture] = step;
  const auto name = shell_quote(path);
  Explanation explanation{fmt::format("step {} is saved, with {}",
                                      printable(fact(capture, facts::kRequestedStep)),
                                      count_of(std::ssize(capture.ops), "op"))};
  explanation.add("Capture",
                  fmt::format("{} ({}; holds your weights and batch)", name,
                              format_size(static_cast<int64_t>(std::filesystem::file_size(path)))));
  if (const int64_t unsaved = count_saved(capture).unsaved; unsaved > 0)
    explanation.add("Unsaved", format_size(unsaved) + " did not fit. Raise --memory to keep all.");
  explanation.add("Verify", fmt::format("torchrepro verify {}{}", name,
                                        uses_only_cpu(capture) ? "" : " --mode gpu"));
  if (std::ranges::any_of(capture.ops,
                          [&](const Op& op) { return was_compiled(step.capture, op); }))
    explanation.add("", fmt::format("torchrepro verify {} --compiled", name));
  return "\n" + to_text(explanation);
}

std::string describe_other_captures(const std::vector<std::string>& paths) {
  return fmt::format(
      "\ntorchrepro: {} in {} {} no cause: {}\n", count_of(std::ssize(paths), "other capture"),
      shell_quote(folder_of(paths[0]).string()), paths.size() == 1 ? "shows" : "show",
      list_of(paths, [](const std::string& path) {
        return shell_quote(std::filesystem::path(path).filename().string());
      }));
}

std::string describe_told_capture(const NamedCapture& told) {
  return fmt::format("\ntorchrepro: {} earlier in this run, as described above. Capture: {}\n",
                     told.capture.end.kind == ProcessEnd::Kind::kAlarm ? "a value was not finite"
                                                                       : "a device had died",
                     shell_quote(told.name));
}

std::string describe_repeated_alarm(const std::string& path) {
  return fmt::format("torchrepro: another rank has a value that is not finite too. Capture: {}\n",
                     shell_quote(path));
}

}  // namespace torchrepro
