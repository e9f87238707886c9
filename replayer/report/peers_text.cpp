#include "replayer/report/peers_text.h"

#include <algorithm>

#include "base/text.h"
#include "formats/cause.h"
#include "formats/facts.h"
#include "formats/process_end.h"
#include "replayer/report/trace_text.h"

namespace torchrepro {
namespace {

using Relation = PeerFindings::Relation;

std::string name_rank(const Capture* rank) {
  return "rank " + printable(fact(*rank, facts::kRank));
}

std::string name_ranks(const std::vector<const Capture*>& ranks) {
  return list_of(ranks, name_rank);
}

// "all_reduce of float32[195] at train.py:31"
std::string describe_collective(const Capture& rank, const Collective& call) {
  std::string text = call.name;
  if (call.tensors > 0) {
    text += " of " + describe_tensor(call.dtype, call.sizes);
    if (call.tensors > 1) text += fmt::format(" and {} more", call.tensors - 1);
  }
  return text + at_place(user_location(rank, call.frame));
}

// Returns one line for each set of ranks that have the same text. Smaller sets come first.
template <typename Describe>
std::string describe_by_rank(const std::vector<RankCall>& calls, const Describe& describe) {
  using Group = std::pair<std::string, std::vector<const Capture*>>;
  std::vector<Group> groups;
  for (const auto& one : calls) {
    const std::string text = describe(one);
    auto group = std::ranges::find(groups, text, &Group::first);
    if (group == groups.end()) group = groups.insert(group, {text, {}});
    group->second.push_back(one.rank);
  }
  std::ranges::stable_sort(groups, {}, [](const Group& group) { return group.second.size(); });
  std::vector<std::string> lines;
  lines.reserve(groups.size());
  for (const auto& [text, ranks] : groups) lines.push_back(name_ranks(ranks) + ": " + text);
  return fmt::format("{}", fmt::join(lines, "\n"));
}

std::string describe_last_collective(const RankCall& last) {
  if (last.call == nullptr) return "no collective";
  return fmt::format("{}, its call {} in group {}, in step {}",
                     describe_collective(*last.rank, *last.call), last.call->number,
                     printable(last.call->group), last.call->step);
}

std::string describe_who_differs(const CollectiveMismatch& mismatch) {
  using enum CollectiveMismatch::Evidence;
  const auto ranks = name_ranks(mismatch.differing);
  switch (mismatch.evidence) {
    case kNone: break;
    case kAbsent: return ranks + " did not join a collective that the others waited in.";
    case kMinority: return ranks + " called a collective that differs from the other ranks'.";
    case kHistory:
      return ranks +
             " called a collective that differs from the other ranks', and from its own "
             "earlier steps.";
  }
  return "The ranks called different collectives, and their earlier steps do not tell which is "
         "wrong.";
}

std::string describe_mismatch(const CollectiveMismatch& mismatch, Relation relation) {
  const auto describe = [&](const RankCall& one) -> std::string {
    if (one.call != nullptr) return describe_collective(*one.rank, *one.call);
    const bool absent =
        std::ranges::count(mismatch.differing, one.rank) > 0 || mismatch.differing.empty();
    return absent ? "not called" : "called";
  };
  const bool hung =
      mismatch.kind == CollectiveMismatch::Kind::kNotJoined && relation == Relation::kMayHaveHung;
  return fmt::format("{}{} Call {} of their group was:\n{}", describe_who_differs(mismatch),
                     hung ? " It had not ended, so it may have hung." : "", mismatch.number,
                     describe_by_rank(mismatch.calls, describe));
}

std::string describe_cause(const PeerFindings& findings) {
  if (findings.mismatch) return describe_mismatch(*findings.mismatch, findings.relation);
  switch (findings.relation) {
    case Relation::kOwnFailure: break;
    case Relation::kEndedFirst:
      return "This process ended first, without raising an error, and the others followed. Unless "
             "it calls os._exit, it was killed. If that was for lack of memory, `dmesg` says so.";
    case Relation::kMayHaveHung:
      return "A peer gave up waiting while this rank still ran, so it may have hung. If it was "
             "waiting too, the cause is on another node.";
    case Relation::kCauseElsewhere:
      return "Probably on another node or outside the job. With the captures of all nodes in one "
             "folder, replay that folder.";
  }
  return "";
}

const char* describe_peer_ending(const Capture& capture, const PeerFindings& findings) {
  using enum ProcessEnd::Kind;
  const auto kind = capture.end.kind;
  if (kind == kPeerTimeout) return "timed out waiting";
  if (std::ranges::count(findings.waited_in_vain, &capture) > 0)
    return kind == kSignal ? "aborted while waiting" : "waiting";
  if (stored_cause_as<Stall>(capture)) return "stalled";
  if (kind == kStopped || kind == kVanished) return "stopped";
  if (fact(capture, facts::kReported) == kFinished) return "finished";
  if (!is_secondary_failure(capture)) return "failed too";
  return capture.facts.contains(facts::kRank) ? "lost a peer" : "passed it on";
}

// "rank 1, rank 2: lost a peer; rank 3: stopped."
std::string describe_others(std::span<const NamedCapture> others, const PeerFindings& findings) {
  std::map<std::string, std::vector<std::string>> by_ending;
  for (const auto& [name, capture] : others) {
    const char* ending = describe_peer_ending(capture, findings);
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

std::vector<TextBlock::Row> describe_peers(std::span<const NamedCapture> job,
                                           const PeerFindings& findings) {
  TextBlock block;
  block.add("Cause", describe_cause(findings));
  block.add("Last call", describe_by_rank(findings.last_collectives, describe_last_collective));
  if (job.size() > 1) block.add("Others", describe_others(job.subspan(1), findings));
  return block.rows;
}

std::string describe_chosen_capture(size_t captures, std::span<const NamedCapture> job,
                                    const PeerFindings& findings) {
  const auto line =
      fmt::format("torchrepro: of {} captures, taking the first failure of the latest job: {}\n",
                  captures, printable(job[0].name));
  return findings.last_collectives.empty() ? line : line + to_text(describe_peers(job, findings));
}

}  // namespace torchrepro
