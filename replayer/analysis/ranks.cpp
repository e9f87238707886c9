#include "replayer/analysis/ranks.h"

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "formats/cause.h"
#include "formats/facts.h"
#include "formats/process_end.h"
#include "pytorch/ops/names.h"
#include "replayer/analysis/diagnosis.h"
#include "replayer/analysis/latest_job.h"
#include "replayer/analysis/model_findings.h"
#include "replayer/analysis/nan/first_nan.h"

namespace torchrepro {
namespace {

// The collector notices a killed process slightly later than the process's peers do.
constexpr int64_t kNoticeNanoseconds = 200'000'000;

// Ranks a process from the likeliest cause of the job's failure to the least likely. kWasStopped
// precedes kMissedPeer, because the launcher stops a hung rank only after its peers have given up
// waiting.
enum class Role : uint8_t {
  kFailed,
  kFailedOutsideOps,
  kWasStopped,
  kMissedPeer,
  kLauncher,
  kContinued
};

Role role_of(const Capture& capture) {
  using enum ProcessEnd::Kind;
  if (capture.end.kind == kNonFinite && capture.facts.contains(facts::kContinuedAfterError))
    return Role::kContinued;
  if (capture.facts.contains(facts::kRequestedStep) || stored_cause_as<NoLearning>(capture))
    return Role::kContinued;
  // Helper processes die of broken pipes, and their parent exits, after the process that matters
  // has failed.
  if (is_non_op_error(capture) && !capture.facts.contains(facts::kRank))
    return Role::kFailedOutsideOps;
  if (!is_secondary_failure(capture)) return Role::kFailed;
  const auto kind = capture.end.kind;
  if (kind == kChildFailed) return Role::kLauncher;
  return kind == kLostPeer || kind == kPeerTimeout ? Role::kMissedPeer : Role::kWasStopped;
}

// Returns the process's last step, and whether the process had reached a collective in that step.
std::pair<int64_t, bool> progress_of(const Capture& capture) {
  if (capture.ops.empty()) return {};
  const int64_t step = capture.ops.back().step;
  return {step, std::ranges::any_of(capture.ops, [&](const Op& op) {
            return op.step == step && ops::is_collective(operator_of(capture, op).name);
          })};
}

auto order_of(const Capture& capture) {
  const Role role = role_of(capture);
  const bool vanished = capture.end.kind == ProcessEnd::Kind::kVanished;
  // Ranks that were stopped while they waited have made more progress than the rank that they
  // waited for.
  const auto progress =
      role == Role::kWasStopped ? progress_of(capture) : std::pair<int64_t, bool>();
  // If one process has two non-finite events, the later event is the one that corrupted its
  // training.
  const bool latest_first = role == Role::kContinued && !capture.facts.contains(facts::kRank);
  const int64_t at = failed_at(capture) - (vanished ? kNoticeNanoseconds : 0);
  return std::tuple(role, progress, latest_first ? -at : at);
}

// Another `record` command records the ranks on other nodes, so this rank's state is the only
// evidence.
bool may_wait_for_another_node(const Capture& rank, size_t ranks_here) {
  if (rank.collectives.empty() || !rank.facts.contains(facts::kStalled)) return false;
  const Collective& last = rank.collectives.back();
  return std::cmp_greater(last.group_size, ranks_here) &&
         (last.step >= rank.ops.back().step || rank.facts.contains(facts::kDeviceBehind));
}

// Returns true if a device has not finished the work that an op waits for, or was given a bad label
// or index whose device fault the host has not noticed yet.
bool has_stuck_device(const Capture& capture) {
  if (uses_only_cpu(capture)) return false;
  if (capture.facts.contains(facts::kDeviceBehind) && capture.facts.contains(facts::kStalled) &&
      std::ranges::count(capture.ops, Ending::kUnfinished, &Op::ending) > 0) {
    return true;
  }
  const Diagnosis diagnosis = diagnose_quickly(capture);
  const Failed* failure = diagnosis.replay.failure();
  return failure != nullptr && failure->op && failure->bad_element && !failure->unnoticed &&
         !device_of(capture, capture.ops[*failure->op]).is_cpu();
}

bool produced_its_nan(const Capture& capture, ReplayOptions options) {
  options.mode = Mode::kCpu;
  options.quiet = true;
  const auto stored = stored_first_nan(capture);
  const Replay result = stored ? Replay{*stored} : replay_to_cause(capture, options);
  const Failed* failure = result.failure();
  return failure != nullptr && failure->non_finite &&
         failure->non_finite->source != NonFinite::Source::kReceived;
}

// Returns the captures that have a rank, sorted by rank.
std::vector<const Capture*> ranks_among(std::span<const NamedCapture> job) {
  std::vector<const Capture*> ranks;
  for (const auto& [name, capture] : job) {
    if (capture.facts.contains(facts::kRank)) ranks.push_back(&capture);
  }
  std::ranges::sort(ranks, {},
                    [](const Capture* rank) { return parse_integer(fact(*rank, facts::kRank)); });
  return ranks;
}

template <typename Wanted>
void move_to_front(std::span<NamedCapture> job, const Wanted& wanted) {
  const auto found = std::ranges::find_if(job, wanted, &NamedCapture::capture);
  if (found != job.end()) std::rotate(job.begin(), found, std::next(found));
}

}  // namespace

bool failed_before(const Capture& left, const Capture& right) {
  return order_of(left) < order_of(right);
}

PeerFindings relate_to_peers(std::span<const NamedCapture> job) {
  using enum PeerFindings::Relation;
  const Capture& first = job[0].capture;
  const auto ranks = ranks_among(job);
  PeerFindings found{.mismatch = find_collective_mismatch(ranks)};
  std::ranges::copy_if(ranks, std::back_inserter(found.waited_in_vain),
                       [&](const Capture* rank) { return waited_in_vain(rank, ranks); });
  const bool waited = !found.waited_in_vain.empty();
  if (first.facts.contains(facts::kEndedFirst)) {
    found.relation = kEndedFirst;
  } else if (waited && role_of(first) == Role::kWasStopped &&
             !waits_in_last_collective(first, ranks)) {
    found.relation = kMayHaveHung;
  } else if (is_secondary_failure(first) &&
             (!stored_cause_as<Stall>(first) || may_wait_for_another_node(first, ranks.size()))) {
    found.relation = kCauseElsewhere;
  }
  if (found.mismatch ||
      ((waited || first.facts.contains(facts::kStalled)) && is_secondary_failure(first))) {
    for (const Capture* rank : ranks) {
      found.last_collectives.push_back(
          {rank, rank->collectives.empty() ? nullptr : &rank->collectives.back()});
    }
  }
  return found;
}

bool shows_hang(std::span<const NamedCapture> idle) {
  const auto ranks = ranks_among(idle);
  const bool any_waits = std::ranges::any_of(
      ranks, [&](const Capture* rank) { return waits_in_last_collective(*rank, ranks); });
  const auto shows_cause = [&](const Capture& capture) {
    const bool has_failed = has_own_op_error(capture) || capture.facts.contains(facts::kEndedFirst);
    return (has_failed && any_waits) || may_wait_for_another_node(capture, ranks.size()) ||
           has_stuck_device(capture);
  };
  return find_collective_mismatch(ranks) ||
         std::ranges::any_of(idle, shows_cause, &NamedCapture::capture);
}

size_t put_first_failure_first(std::span<NamedCapture> captures, const ReplayOptions& options) {
  if (captures.size() < 2) return captures.size();
  const auto job = captures.first(move_latest_job_to_front(captures));
  std::ranges::stable_sort(job, failed_before, &NamedCapture::capture);
  if (job.size() < 2) return job.size();
  if (const auto mismatch = find_collective_mismatch(ranks_among(job))) {
    move_to_front(job, [&](const Capture& capture) {
      return std::ranges::count(mismatch->differing, &capture) > 0;
    });
  } else if (find_nan_check(job[0].capture)) {
    move_to_front(job, [&](const Capture& capture) {
      return find_nan_check(capture) && produced_its_nan(capture, options);
    });
  }
  return job.size();
}

}  // namespace torchrepro
