#include "analysis/ranks.h"

#include <algorithm>
#include <tuple>

#include "analysis/nan/birth.h"
#include "base/text.h"
#include "formats/facts.h"
#include "formats/process_end.h"
#include "ops/names.h"

namespace torchrepro {
namespace {

// Ranks may wait this long for a peer that has gone: it is the default timeout of gloo.
constexpr int64_t kLongestWait = 31 * 60 * int64_t{1'000'000'000};

// A process that is killed is noticed a moment after its peers have missed it.
constexpr int64_t kNoticeNanoseconds = 200'000'000;

// From the likeliest cause to the least. A rank that hangs is stopped by the launcher only after
// its peers have given up waiting for it.
enum class Role : uint8_t { kFailed, kFailedPlainly, kWasStopped, kMissedPeer, kLauncher, kWentOn };

Role role_of(const Capture& capture) {
  using enum ProcessEnd::Kind;
  if (capture.end.kind == kAlarm && capture.facts.contains(facts::kWentOn)) return Role::kWentOn;
  if (capture.facts.contains(facts::kRequestedStep)) return Role::kWentOn;
  // Helpers die of broken pipes, and their parent exits, once the process that matters has failed.
  if (is_plain_error(capture) && !capture.facts.contains(facts::kRank)) return Role::kFailedPlainly;
  if (!is_secondary_failure(capture)) return Role::kFailed;
  const auto kind = capture.end.kind;
  if (kind == kChildFailed) return Role::kLauncher;
  return kind == kLostPeer || kind == kPeerTimeout ? Role::kMissedPeer : Role::kWasStopped;
}

// Nanoseconds since 1970, or 0.
int64_t failed_at(const Capture& capture) {
  return std::max<int64_t>(parse_integer(fact(capture, facts::kFailedAt)).value_or(0), 0);
}

// Its last step, and whether it had got to a collective in it.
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
  // Those that were stopped while they waited are ahead of the one that they waited for.
  const auto progress =
      role == Role::kWasStopped ? progress_of(capture) : std::pair<int64_t, bool>();
  // Of one process's two alarms, the later has spoiled its training.
  const bool latest_first = role == Role::kWentOn && !capture.facts.contains(facts::kRank);
  const int64_t at = failed_at(capture) - (vanished ? kNoticeNanoseconds : 0);
  return std::tuple(role, progress, latest_first ? -at : at);
}

// Going back in time, a job ends where a rank comes up twice, or the id or a long gap says so.
// Processes without a rank belong together if one `record` saw them.
size_t count_latest_job(const std::vector<NamedCapture>& latest_first) {
  const Capture& latest = latest_first[0].capture;
  std::vector<std::string> ranks;
  for (const auto& [name, capture] : latest_first) {
    const auto rank = fact(capture, facts::kRank);
    const auto run = fact(capture, facts::kRun);
    const bool same_run = !run.empty() && run == fact(latest, facts::kRun);
    if (fact(capture, facts::kJob) != fact(latest, facts::kJob) ||
        (!same_run && failed_at(latest) - failed_at(capture) > kLongestWait) ||
        (std::ranges::count(ranks, rank) > 0 && !(same_run && rank.empty()))) {
      break;
    }
    ranks.push_back(rank);
  }
  return ranks.size();
}

bool made_its_nan(const Capture& capture, ReplayOptions options) {
  options.mode = Mode::kCpu;
  options.quiet = true;
  const Replay result = replay_to_cause(capture, options);
  const Failed* failure = result.failure();
  return failure != nullptr && failure->non_finite &&
         failure->non_finite->source != NonFinite::Source::kReceived;
}

// In the order of their numbers.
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
  const bool waited = std::ranges::any_of(ranks, timed_out);
  PeerFindings found{.mismatch = find_collective_mismatch(ranks)};
  if (first.facts.contains(facts::kEndedFirst)) {
    found.relation = kEndedFirst;
  } else if (waited && role_of(first) == Role::kWasStopped &&
             !waits_in_last_collective(first, ranks)) {
    found.relation = kMayHaveHung;
  } else if (is_secondary_failure(first)) {
    found.relation = kCauseElsewhere;
  }
  if (found.mismatch || (waited && is_secondary_failure(first))) {
    for (const Capture* rank : ranks) {
      found.last_collectives.push_back(
          {rank, rank->collectives.empty() ? nullptr : &rank->collectives.back()});
    }
  }
  return found;
}

size_t put_first_failure_first(std::vector<NamedCapture>& captures, const ReplayOptions& options) {
  if (captures.size() < 2) return captures.size();
  std::ranges::stable_sort(captures, std::greater<>(),
                           [](const NamedCapture& one) { return failed_at(one.capture); });
  const auto job = std::span(captures).first(count_latest_job(captures));
  std::ranges::stable_sort(job, failed_before, &NamedCapture::capture);
  if (job.size() < 2) return job.size();
  if (const auto mismatch = find_collective_mismatch(ranks_among(job))) {
    move_to_front(job, [&](const Capture& capture) {
      return std::ranges::count(mismatch->differing, &capture) > 0;
    });
  } else if (find_alarm(job[0].capture)) {
    move_to_front(job, [&](const Capture& capture) {
      return find_alarm(capture) && made_its_nan(capture, options);
    });
  }
  return job.size();
}

}  // namespace torchrepro
