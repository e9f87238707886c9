#include "replayer/analysis/collectives.h"

#include <algorithm>
#include <csignal>
#include <ranges>
#include <set>

#include "base/text.h"
#include "formats/facts.h"
#include "formats/process_end.h"

namespace torchrepro {
namespace {

using Job = std::span<const Capture* const>;
using Kind = CollectiveMismatch::Kind;
using Evidence = CollectiveMismatch::Evidence;

bool finished(const Capture* rank) { return fact(*rank, facts::kReported) == kFinished; }

bool has_own_cause(const Capture* rank) {
  using enum ProcessEnd::Kind;
  const auto kind = rank->end.kind;
  return kind == kDeviceFault || kind == kOutOfMemory || kind == kNonFinite ||
         has_own_op_error(*rank) || rank->facts.contains(facts::kEndedFirst);
}

// A watchdog aborts from a background thread, and may give no reason. A kernel that aborts does so
// on the main thread or on an autograd thread.
bool was_aborted_by_watchdog(const Capture& rank) {
  const auto thread = fact(rank, facts::kCrashedThread);
  return rank.end.kind == ProcessEnd::Kind::kSignal && rank.end.signal == SIGABRT &&
         !rank.facts.contains(facts::kUncaught) && !thread.empty() &&
         !thread.starts_with("pt_autograd");
}

// Returns the ranks in the call's process group. A rank that has made no call in the group is known
// to be a member only if the group spans all ranks.
std::vector<const Capture*> members_of(const Collective& call, Job job) {
  std::vector<const Capture*> members;
  for (const Capture* rank : job) {
    if (count_in_group(rank->collectives, call.group) > 0 ||
        parse_integer(fact(*rank, facts::kWorldSize)) == call.group_size) {
      members.push_back(rank);
    }
  }
  return members;
}

const Collective* find_call(const Capture& rank, const std::string& group, int64_t number) {
  const auto found = std::ranges::find_if(rank.collectives, [&](const Collective& call) {
    return call.number == number && call.group == group;
  });
  return found != rank.collectives.end() ? &*found : nullptr;
}

bool agree(const Collective& left, const Collective& right) {
  return left.name == right.name && left.elements == right.elements &&
         (left.elements == Collective::kAnyCount || left.dtype == right.dtype);
}

// Returns true if the rank has made the same call from the same line before, with the same call
// preceding it.
bool has_called_before(const Capture& rank, const Collective& call) {
  const auto same = [&](const Collective& left, const Collective& right) {
    return agree(left, right) && left.group == right.group &&
           source_of(rank, left.frame) == source_of(rank, right.frame);
  };
  const auto& all = rank.collectives;
  const auto at = &call - all.data();
  for (ptrdiff_t earlier = 1; earlier < at; ++earlier) {
    if (same(all[earlier], call) && same(all[earlier - 1], all[at - 1])) return true;
  }
  return false;
}

void judge_by_history(const std::vector<RankCall>& calls, CollectiveMismatch& mismatch) {
  std::vector<const Capture*> unusual;
  for (const auto& [rank, call] : calls) {
    if (!has_called_before(*rank, *call)) unusual.push_back(rank);
  }
  if (unusual.empty() || unusual.size() == calls.size()) return;
  mismatch.differing = std::move(unusual);
  mismatch.evidence = Evidence::kHistory;
}

void judge_by_majority(CollectiveMismatch& mismatch) {
  for (const auto& usual : mismatch.calls) {
    std::vector<const Capture*> others;
    for (const auto& [rank, call] : mismatch.calls) {
      if (!agree(*call, *usual.call)) others.push_back(rank);
    }
    if (2 * others.size() >= mismatch.calls.size()) continue;
    mismatch.differing = std::move(others);
    mismatch.evidence = Evidence::kMinority;
    return;
  }
  judge_by_history(mismatch.calls, mismatch);
}

std::optional<CollectiveMismatch> find_unequal_calls(Job job) {
  using Key = std::pair<std::string_view, int64_t>;
  std::map<Key, std::vector<RankCall>> by_number;
  for (const Capture* rank : job) {
    for (const auto& call : rank->collectives)
      by_number[{call.group, call.number}].push_back({rank, &call});
  }
  for (const auto& [key, calls] : by_number) {
    const Collective& first = *calls[0].call;
    if (std::ranges::all_of(calls, [&](const auto& one) { return agree(*one.call, first); }))
      continue;
    const bool same_op =
        std::ranges::all_of(calls, [&](const auto& one) { return one.call->name == first.name; });
    CollectiveMismatch mismatch{same_op ? Kind::kOtherSize : Kind::kOtherOp, key.second, calls};
    judge_by_majority(mismatch);
    return mismatch;
  }
  return std::nullopt;
}

// Finds the ranks that have made fewer calls than `waiter` in the process group of `call`.
std::optional<CollectiveMismatch> find_absent(const Capture& waiter, const Collective& call,
                                              Job job) {
  const auto members = members_of(call, job);
  const auto count = [&](const Capture* rank) {
    return count_in_group(rank->collectives, call.group);
  };
  const int64_t number = std::ranges::min(members | std::views::transform(count)) + 1;
  if (number > call.number) return std::nullopt;
  CollectiveMismatch mismatch{Kind::kNotJoined, number, {}, {}, Evidence::kAbsent};
  for (const Capture* rank : members) {
    mismatch.calls.push_back({rank, find_call(*rank, call.group, number)});
    if (count(rank) < number) mismatch.differing.push_back(rank);
  }
  // A rank that was stopped for another reason may have been just about to join.
  const bool is_missed =
      waited_in_vain(&waiter, job) || std::ranges::all_of(mismatch.differing, finished);
  return is_missed ? std::optional(mismatch) : std::nullopt;
}

std::optional<CollectiveMismatch> find_call_not_joined(Job job) {
  std::optional<CollectiveMismatch> deadlock;
  std::vector<RankCall> waits;
  const auto has_waited = [&](const Capture* rank) { return waited_in_vain(rank, job); };
  for (const Capture* waiter : job) {
    if (!is_secondary_failure(*waiter) && !has_waited(waiter)) continue;
    std::set<std::string_view> groups;
    for (const auto& call : std::views::reverse(waiter->collectives)) {
      if (!groups.insert(call.group).second) continue;
      auto absent = find_absent(*waiter, call, job);
      if (!absent) continue;
      if (std::ranges::none_of(absent->differing, has_waited)) return absent;
      if (!deadlock) deadlock = std::move(absent);
      waits.push_back({waiter, &call});
      break;
    }
  }
  // If the ranks timed out waiting for each other, each is absent from another rank's call, so
  // absence blames none of them.
  if (deadlock && waits.size() > 1) {
    deadlock->differing.clear();
    deadlock->evidence = Evidence::kNone;
    judge_by_history(waits, *deadlock);
  }
  return deadlock;
}

}  // namespace

bool waited_in_vain(const Capture* rank, Job job) {
  if (rank->end.kind == ProcessEnd::Kind::kPeerTimeout) return true;
  return (rank->facts.contains(facts::kStalled) || was_aborted_by_watchdog(*rank)) &&
         waits_in_last_collective(*rank, job);
}

std::optional<CollectiveMismatch> find_collective_mismatch(Job job) {
  if (std::ranges::any_of(job, has_own_cause)) return std::nullopt;
  // A rank's own exception or exit code already explains why the rank is absent.
  const auto explains_itself = [](const Capture* rank) {
    return is_non_op_error(*rank) && !finished(rank);
  };
  if (auto unequal = find_unequal_calls(job)) return unequal;
  return std::ranges::any_of(job, explains_itself) ? std::nullopt : find_call_not_joined(job);
}

bool waits_in_last_collective(const Capture& rank, Job job) {
  if (rank.collectives.empty()) return false;
  const Collective& last = rank.collectives.back();
  return std::ranges::any_of(members_of(last, job), [&](const Capture* other) {
    return count_in_group(other->collectives, last.group) < last.number;
  });
}

}  // namespace torchrepro
