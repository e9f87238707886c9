#include "cli/report.h"

#include <algorithm>

#include "base/text.h"
#include "cli/output.h"
#include "diagnosis/ranks.h"
#include "formats/facts.h"
#include "formats/process_end.h"
#include "formats/reader.h"

namespace torchrepro::cli {
namespace {

constexpr double kPatience = 60;

std::string fold(const std::vector<NamedCapture>& others) {
  std::map<std::string, std::vector<std::string>> by_ending;
  for (const auto& [name, capture] : others) {
    using enum ProcessEnd::Kind;
    const auto* ending = capture.end.kind == kStopped || capture.end.kind == kVanished ? "stopped"
                         : !is_secondary_failure(capture)       ? "failed too"
                         : capture.facts.contains(facts::kRank) ? "lost a peer"
                                                                : "passed it on";
    const auto rank = fact(capture, facts::kRank);
    by_ending[ending].push_back(rank.empty() ? "the launcher" : "rank " + printable(rank));
  }
  std::vector<std::string> parts;
  for (auto& [ending, ranks] : by_ending) {
    std::ranges::sort(ranks, {},
                      [](const std::string& rank) { return std::pair(rank.size(), rank); });
    parts.push_back(list_of(ranks, std::identity()) + ": " + ending);
  }
  return fmt::format("{}.", fmt::join(parts, "; "));
}

std::string explain(const NamedCapture& one, const std::vector<NamedCapture>& others) {
  const Diagnosis diagnosis = diagnose_quickly(one.capture);
  Explanation explanation = explain_job(one.capture, diagnosis);
  const auto gave_up = [&](const NamedCapture& peer) {
    return outlasted(one.capture, peer.capture);
  };
  if (std::ranges::any_of(others, gave_up)) {
    explanation.lines.push_back({"Cause",
                                 "A peer gave up waiting while this rank still ran, so it may have "
                                 "hung. If it was waiting too, the cause is on another node."});
  } else if (is_secondary_failure(one.capture)) {
    explanation.lines.push_back({"Cause",
                                 "Probably on another node or outside the job. With the captures "
                                 "of all nodes in one folder, replay that folder."});
  }
  if (!others.empty()) explanation.lines.push_back({"Others", fold(others)});
  const auto name = shell_word(one.name);
  const auto size = format_size(static_cast<int64_t>(std::filesystem::file_size(one.name)));
  const bool found = diagnosis.replay.failure() != nullptr;
  return fmt::format(
      "\n{}\n{}", to_text(explanation),
      format_lines({{"Capture", fmt::format("{} ({}; holds your weights and batch)", name, size)},
                    {found ? "Share" : "Replay",
                     fmt::format("torchrepro {} {}", found ? "minimize" : "replay", name)}}));
}

}  // namespace

std::string describe_harvest(const harvest::Harvest& harvest) {
  std::string text;
  const auto attempt = [&](const std::string& path, const auto& work) {
    try {
      work();
    } catch (const std::exception& error) {
      text += fmt::format("torchrepro: wrote {}, but cannot explain it: {}\n", printable(path),
                          printable(first_line(error.what())));
    }
  };
  std::vector<NamedCapture> ranks;
  for (const auto& path : harvest.captures) {
    attempt(path, [&] {
      NamedCapture one{path, read_capture(path)};
      if (one.capture.facts.contains(facts::kRank) ||
          (is_secondary_failure(one.capture) && harvest.captures.size() > 1)) {
        ranks.push_back(std::move(one));
      } else {
        text += explain(one, {});
      }
    });
  }
  if (!ranks.empty()) {
    attempt(ranks[0].name, [&] {
      put_first_failure_first(ranks, {.timeout = kPatience});
      text += explain(ranks[0], {ranks.begin() + 1, ranks.end()});
    });
  }
  for (const auto& loss : harvest.losses) text += "torchrepro: warning: " + printable(loss) + "\n";
  return text;
}

}  // namespace torchrepro::cli
