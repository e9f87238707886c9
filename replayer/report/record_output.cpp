#include "replayer/report/record_output.h"

#include <algorithm>

#include "base/file.h"
#include "base/text.h"
#include "formats/facts.h"
#include "replayer/analysis/capture_contents.h"
#include "replayer/report/cause_text.h"
#include "replayer/report/peers_text.h"
#include "replayer/report/report_parts.h"
#include "replayer/report/report_text.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

// Says what sharing the file would reveal: "holds some of your weights and your batch".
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
  if (!capture.triton_kernels.empty()) parts.emplace_back("the source of your Triton kernels");
  if (parts.empty()) return "holds your source lines, and no tensors";
  const std::string last = parts.size() > 1 ? " and " + parts.back() : "";
  if (parts.size() > 1) parts.pop_back();
  return fmt::format("holds {}{}", fmt::join(parts, ", "), last);
}

std::string size_of_file(const std::string& path) {
  return format_size(static_cast<int64_t>(std::filesystem::file_size(path)));
}

std::string describe_capture_file(const NamedCapture& file) {
  return fmt::format("{} ({}; {})", shell_quote(file.name), size_of_file(file.name),
                     describe_contents(file.capture));
}

void add_next_command(TextBlock& block, Report::Command command, const std::string& path) {
  const auto name = shell_quote(path);
  switch (command) {
    case Report::Command::kNone: return;
    case Report::Command::kReplay: return block.add("Replay", "torchrepro replay " + name);
    case Report::Command::kCompare: return block.add("Compare", "torchrepro compare " + name);
    case Report::Command::kMinimize: return block.add("Share", "torchrepro minimize " + name);
    case Report::Command::kMinimizeWithTrust:
      return block.add("Share", "torchrepro minimize --trust " + name);
  }
}

}  // namespace

std::string describe_failed_process(std::span<const NamedCapture> job, const Report& report,
                                    const PeerFindings& findings) {
  const std::string& path = job[0].name;
  TextBlock block = explain_job(report);
  const auto peers = describe_peers(job, findings);
  if (report.has_nothing_to_explain && findings.last_collectives.empty()) {
    return fmt::format(
        "\n{}  No op raised this, and no saved label or index is out of range. Capture: {} "
        "({})\n{}",
        to_text(block), shell_quote(path), size_of_file(path), to_text(peers));
  }
  block.rows.insert(block.rows.end(), peers.begin(), peers.end());
  for (const auto& [name, capture] : job.subspan(1)) {
    const auto cause = report_cause(capture);
    if (!cause || !std::holds_alternative<Stall>(cause->cause)) continue;
    block.add("Rank " + printable(fact(capture, facts::kRank)), "has stalled too:");
    add_cause_rows(block, *cause);
  }
  TextBlock commands;
  commands.add("Capture", describe_capture_file(job[0]));
  add_scan_command(commands, report, path);
  add_next_command(commands, report.next_command, path);
  return fmt::format("\n{}\n{}", to_text(block), to_text(commands.rows));
}

std::string describe_saved_step(const NamedCapture& step) {
  const auto& [path, capture] = step;
  const auto name = shell_quote(path);
  TextBlock block{fmt::format("step {} is saved, with {}",
                              printable(fact(capture, facts::kRequestedStep)),
                              count_of(std::ssize(capture.ops), "op"))};
  block.add("Capture", describe_capture_file(step));
  if (const int64_t unsaved = count_saved(capture).unsaved; unsaved > 0)
    block.add("Unsaved", format_size(unsaved) + " did not fit. Raise --memory to keep all.");
  block.add("Verify", fmt::format("torchrepro verify {}{}", name,
                                  uses_only_cpu(capture) ? "" : " --mode gpu"));
  if (std::ranges::any_of(capture.ops,
                          [&](const Op& op) { return is_in_inductor_graph(step.capture, op); }))
    block.add("", fmt::format("torchrepro verify {} --compiled", name));
  return "\n" + to_text(block);
}

std::string describe_other_captures(const std::vector<std::string>& paths) {
  return fmt::format(
      "\ntorchrepro: {} in {} {} no cause: {}\n", count_of(std::ssize(paths), "other capture"),
      shell_quote(folder_of(paths[0]).string()), paths.size() == 1 ? "shows" : "show",
      list_of(paths, [](const std::string& path) {
        return shell_quote(std::filesystem::path(path).filename().string());
      }));
}

std::string describe_reported_capture(const NamedCapture& reported) {
  const auto kind = reported.capture.end.kind;
  return fmt::format("\ntorchrepro: {} earlier in this run, as described above. Capture: {}\n",
                     kind == ProcessEnd::Kind::kNonFinite            ? "a value was not finite"
                     : kind == ProcessEnd::Kind::kDeviceFault        ? "a device had died"
                     : stored_cause_as<NoLearning>(reported.capture) ? "the job did not learn"
                     : stored_cause_as<Stall>(reported.capture)      ? "the job had stalled"
                                                                     : "the job had failed",
                     shell_quote(reported.name));
}

std::string describe_repeated_non_finite(const std::string& path) {
  return fmt::format("torchrepro: another rank has a value that is not finite too. Capture: {}\n",
                     shell_quote(path));
}

std::string describe_unexplained_capture(const std::string& path, const std::string& error) {
  return fmt::format("torchrepro: wrote {}, but cannot explain it: {}\n", printable(path),
                     printable(first_line(error)));
}

std::string describe_no_capture(NoCaptureReason reason) {
  switch (reason) {
    case NoCaptureReason::kTorchNotImported:
      return "torchrepro: nothing was recorded: no Python process of the command imported torch. "
             "One that runs in a container, on another machine, as another user, or without our "
             "environment variables is not seen.\n";
    case NoCaptureReason::kFailedBeforeAnyOp:
      return "torchrepro: no capture: the command failed before it ran an op.\n";
    case NoCaptureReason::kNoProcessFailed: break;
  }
  return "torchrepro: no capture: no process that ran ops failed.\n";
}

std::string describe_unsaved_step(int64_t step) {
  return fmt::format("torchrepro: step {} was not saved: no process ran it to its end.\n", step);
}

std::string describe_not_recording(const std::string& reason) {
  return fmt::format("torchrepro: warning: not recording: {}\n", printable(reason));
}

std::string describe_write_error(const std::string& error) {
  return fmt::format("torchrepro: warning: {}\n", printable(error));
}

std::string describe_unwritable_folder(const std::string& folder, std::error_code error) {
  return fmt::format(
      "torchrepro: warning: no capture can be written to {}: {}. The job runs anyway, and a "
      "capture would go to a temporary folder. Choose another with -o.\n",
      printable(folder), error.message());
}

}  // namespace torchrepro
