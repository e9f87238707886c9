#include "formats/ranks.h"

#include <algorithm>
#include <tuple>

#include "formats/facts.h"
#include "formats/text.h"

namespace torchrepro {
namespace {

constexpr std::string_view kFromLauncher[] = {"ProcessRaisedException", "ProcessExitedException",
                                              "ChildFailedError"};
constexpr std::string_view kFromPeer[] = {"Connection closed by peer",
                                          "Connection reset by peer",
                                          "Broken pipe",
                                          "Timed out waiting",
                                          "remote process exited",
                                          "ncclRemoteError",
                                          "NCCL communicator was aborted",
                                          "collective operation timeout",
                                          "DistNetworkError",
                                          "DistStoreError",
                                          "SIGTERM"};

// A process that is killed is noticed a moment after its peers have missed it.
constexpr int64_t kNoticeNanoseconds = 200'000'000;

bool reports_any(const Capture& capture, std::span<const std::string_view> phrases) {
  const auto reported = fact(capture, facts::kReported);
  return std::ranges::any_of(
      phrases, [&](auto phrase) { return reported.find(phrase) != std::string::npos; });
}

auto order_of(const Capture& capture) {
  const bool silent = fact(capture, facts::kReported) == kEndedAbruptly;
  return std::tuple(reports_any(capture, kFromLauncher), is_knock_on(capture),
                    failed_at(capture) - (silent ? kNoticeNanoseconds : 0));
}

}  // namespace

bool is_knock_on(const Capture& capture) {
  return reports_any(capture, kFromLauncher) ||
         (capture.facts.contains(facts::kRank) && reports_any(capture, kFromPeer));
}

int64_t failed_at(const Capture& capture) {
  return std::max<int64_t>(parse_integer(fact(capture, facts::kFailedAt)).value_or(0), 0);
}

bool failed_before(const Capture& left, const Capture& right) {
  return order_of(left) < order_of(right);
}

}  // namespace torchrepro
