#include "replayer/report/process_text.h"

#include <algorithm>

#include "base/file.h"
#include "base/text.h"
#include "formats/facts.h"
#include "replayer/report/explanation.h"
#include "replayer/report/peers_text.h"
#include "replayer/report/sample_text.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

// "holds some of your weights and your batch". It tells the user what sharing the file would share.
std::string describe_contents(const Capture& capture) {
  const auto [weights, has_batch, has_other_tensors] = examine_contents(capture);
  std::vector<std::string> parts;
  if (weights != CaptureContents::Weights::kNone) {
    parts.emplace_back(weights == CaptureContents::Weights::kAll ? "your weights"
                                                                 : "some of your weights");
  }
  if (has_batch) {
    parts.emplace_back(weights == CaptureContents::Weights::kAll ? "batch" : "your batch");
  } else if (has_other_tensors) {
    parts.emplace_back(parts.empty() ? "some of your tensors" : "other tensors");
  }
  if (!capture.findings.described.empty()) parts.emplace_back("descriptions of samples");
  if (parts.empty()) return "holds your source lines, and no tensors";
  const std::string last = parts.size() > 1 ? " and " + parts.back() : "";
  if (parts.size() > 1) parts.pop_back();
  return fmt::format("holds {}{}", fmt::join(parts, ", "), last);
}

// No script can repeat a Triton kernel, a collective or an error of the DataLoader.
bool can_be_minimized(const Capture& capture, const Diagnosis& diagnosis, const Failed& failure) {
  if (!failure.op) return diagnosis.findings == nullptr;
  return operator_of(capture, capture.ops[*failure.op]).effect != Effect::kExternal;
}

}  // namespace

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
  files.add("Capture", fmt::format("{} ({}; {})", name, size, describe_contents(capture)));
  files.add("Find all", describe_scan_command(capture, diagnosis, path));
  const Failed* failure = diagnosis.replay.failure();
  if (diagnosis.recomputation.divergence) {
    files.add("Compare", "torchrepro compare " + name);
  } else if (failure == nullptr) {
    // The replay of a NaN has been run already, and a replay says no more about memory.
    if (!diagnosis.alarm && !diagnosis.job.out_of_memory)
      files.add("Replay", "torchrepro replay " + name);
  } else if (can_be_minimized(capture, diagnosis, *failure)) {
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
                  fmt::format("{} ({}; {})", name,
                              format_size(static_cast<int64_t>(std::filesystem::file_size(path))),
                              describe_contents(capture)));
  if (const int64_t unsaved = count_saved(capture).unsaved; unsaved > 0)
    explanation.add("Unsaved", format_size(unsaved) + " did not fit. Raise --memory to keep all.");
  explanation.add("Verify", fmt::format("torchrepro verify {}{}", name,
                                        uses_only_cpu(capture) ? "" : " --mode gpu"));
  if (std::ranges::any_of(capture.ops,
                          [&](const Op& op) { return is_in_inductor_graph(step.capture, op); }))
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

std::string describe_reported_capture(const NamedCapture& told) {
  const auto kind = told.capture.end.kind;
  return fmt::format("\ntorchrepro: {} earlier in this run, as described above. Capture: {}\n",
                     kind == ProcessEnd::Kind::kNonFinite     ? "a value was not finite"
                     : kind == ProcessEnd::Kind::kDeviceFault ? "a device had died"
                                                              : "the job had failed",
                     shell_quote(told.name));
}

std::string describe_repeated_non_finite(const std::string& path) {
  return fmt::format("torchrepro: another rank has a value that is not finite too. Capture: {}\n",
                     shell_quote(path));
}

}  // namespace torchrepro
