#include "replayer/analysis/latest_job.h"

#include <algorithm>

#include "base/text.h"
#include "formats/facts.h"

namespace torchrepro {
namespace {

// Ranks may wait this many nanoseconds for a dead peer, which is just over gloo's default timeout.
constexpr int64_t kLongestWait = 31 * 60 * int64_t{1'000'000'000};

// A capture without start and end times is assumed to overlap with every other capture.
bool ran_at_the_same_time(const Capture& left, const Capture& right) {
  const auto began_after = [](const Capture& later, const Capture& earlier) {
    return parse_integer(fact(later, facts::kStartedAt)).value_or(0) >
           parse_integer(fact(earlier, facts::kLastSeenAt)).value_or(INT64_MAX);
  };
  return !began_after(left, right) && !began_after(right, left);
}

bool have_same_run(const Capture& left, const Capture& right) {
  return left.facts.contains(facts::kRun) && fact(left, facts::kRun) == fact(right, facts::kRun);
}

// Processes without a rank belong to one job if the same `record` command recorded them.
bool may_be_one_job(const Capture& left, const Capture& right) {
  const auto differ_in = [&](std::string_view key) {
    return left.facts.contains(key) && right.facts.contains(key) &&
           fact(left, key) != fact(right, key);
  };
  if (fact(left, facts::kJob) != fact(right, facts::kJob) || differ_in(facts::kMasterPort) ||
      differ_in(facts::kWorldSize)) {
    return false;
  }
  const auto rank = fact(left, facts::kRank);
  const bool same_rank = rank == fact(right, facts::kRank);
  if (!have_same_run(left, right))
    return !same_rank && std::abs(failed_at(left) - failed_at(right)) <= kLongestWait;
  // A rank's helper processes inherit its rank number, but call no collectives.
  if (same_rank && !rank.empty()) {
    return left.collectives.empty() != right.collectives.empty() &&
           ran_at_the_same_time(left, right);
  }
  return left.collectives.empty() || right.collectives.empty() || ran_at_the_same_time(left, right);
}

}  // namespace

int64_t failed_at(const Capture& capture) {
  return std::max<int64_t>(parse_integer(fact(capture, facts::kFailedAt)).value_or(0), 0);
}

size_t move_latest_job_to_front(std::span<NamedCapture> captures) {
  if (captures.empty()) return 0;
  std::ranges::stable_sort(captures, std::greater<>(),
                           [](const NamedCapture& one) { return failed_at(one.capture); });
  auto job_end = std::next(captures.begin());
  for (auto next = job_end; next != captures.end(); ++next) {
    const auto fits = [&](const NamedCapture& member) {
      return may_be_one_job(member.capture, next->capture);
    };
    const auto shares_run = [&](const NamedCapture& member) {
      return have_same_run(member.capture, next->capture);
    };
    if (std::all_of(captures.begin(), job_end, fits)) {
      std::rotate(job_end++, next, std::next(next));
    } else if (std::none_of(captures.begin(), job_end, shares_run)) {
      break;  // An earlier `record` command left this capture.
    }
  }
  return job_end - captures.begin();
}

}  // namespace torchrepro
