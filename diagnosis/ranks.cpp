#include "diagnosis/first_failure.h"

#include <algorithm>

#include "diagnosis/birth.h"
#include "formats/facts.h"
#include "formats/ranks.h"

namespace torchrepro {
namespace {

// Ranks may wait this long for a peer that has gone: it is the default timeout of gloo.
constexpr int64_t kLongestWait = 31 * 60 * int64_t{1'000'000'000};

// Going back in time, a job ends where a rank comes up twice, or the id or a long gap says so.
size_t count_latest_job(const std::vector<NamedCapture>& latest_first) {
  const Capture& latest = latest_first[0].capture;
  std::vector<std::string> ranks;
  for (const auto& [name, capture] : latest_first) {
    const auto rank = fact(capture, facts::kRank);
    if (fact(capture, facts::kJob) != fact(latest, facts::kJob) ||
        failed_at(latest) - failed_at(capture) > kLongestWait ||
        std::ranges::count(ranks, rank) > 0) {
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

}  // namespace

void put_first_failure_first(std::vector<NamedCapture>& captures, const ReplayOptions& options) {
  if (captures.size() < 2) return;
  std::ranges::stable_sort(captures, std::greater<>(),
                           [](const NamedCapture& one) { return failed_at(one.capture); });
  const auto job = std::span(captures).first(count_latest_job(captures));
  std::ranges::stable_sort(job, failed_before, &NamedCapture::capture);
  if (job.size() < 2 || !find_alarm(job[0].capture)) return;
  const auto maker = std::ranges::find_if(job, [&](const NamedCapture& one) {
    return find_alarm(one.capture) && made_its_nan(one.capture, options);
  });
  if (maker != job.end()) std::rotate(job.begin(), maker, std::next(maker));
}

}  // namespace torchrepro
