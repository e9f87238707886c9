#include "report/process_text.h"

#include <algorithm>

#include "base/text.h"
#include "formats/facts.h"
#include "formats/process_end.h"
#include "report/explanation.h"
#include "report/trace_text.h"

namespace torchrepro {
namespace {

// "rank 1, rank 2: lost a peer; rank 3: stopped."
std::string describe_others(const std::vector<NamedCapture>& others) {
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

}  // namespace

std::string describe_failed_process(const NamedCapture& one, const Diagnosis& diagnosis,
                                    const std::vector<NamedCapture>& others,
                                    PeerRelation relation) {
  Explanation explanation = explain_job(one.capture, diagnosis);
  if (relation == PeerRelation::kMayHaveHung) {
    explanation.add("Cause",
                    "A peer gave up waiting while this rank still ran, so it may have hung. If it "
                    "was waiting too, the cause is on another node.");
  } else if (relation == PeerRelation::kCauseElsewhere) {
    explanation.add("Cause",
                    "Probably on another node or outside the job. With the captures of all nodes "
                    "in one folder, replay that folder.");
  }
  if (!others.empty()) explanation.add("Others", describe_others(others));
  const auto name = shell_quote(one.name);
  const auto size = format_size(static_cast<int64_t>(std::filesystem::file_size(one.name)));
  Explanation::Line command{"Replay", "torchrepro replay " + name};
  if (diagnosis.recomputation.divergence) {
    command = {"Compare", "torchrepro compare " + name};
  } else if (diagnosis.replay.failure() != nullptr) {
    command = {"Share", "torchrepro minimize " + name};
  }
  return fmt::format(
      "\n{}\n{}", to_text(explanation),
      format_lines({{"Capture", fmt::format("{} ({}; holds your weights and batch)", name, size)},
                    command}));
}

}  // namespace torchrepro
