#include "formats/ranks.h"

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "formats/facts.h"

namespace torchrepro {
namespace {

constexpr std::string_view kFromLauncher[] = {"ProcessRaisedException", "ProcessExitedException",
                                              "ChildFailedError"};
constexpr std::string_view kFromPeer[] = {"Connection closed by peer",
                                          "Connection reset by peer",
                                          "Broken pipe",
                                          "remote process exited",
                                          "ncclRemoteError",
                                          "NCCL communicator was aborted",
                                          "DistNetworkError",
                                          "DistStoreError"};
constexpr std::string_view kTimedOut[] = {"Timed out waiting", "collective operation timeout"};
constexpr std::string_view kStopped[] = {"SIGTERM"};

// A process that is killed is noticed a moment after its peers have missed it.
constexpr int64_t kNoticeNanoseconds = 200'000'000;

bool reports_any(const Capture& capture, std::span<const std::string_view> phrases) {
  const auto reported = fact(capture, facts::kReported) + fact(capture, facts::kUncaught);
  return std::ranges::any_of(
      phrases, [&](auto phrase) { return reported.find(phrase) != std::string::npos; });
}

// From the likeliest cause to the least. A rank that hangs is stopped by the launcher only after
// its peers have given up waiting for it.
enum class Part : uint8_t { kFailed, kWasStopped, kMissedPeer, kLaunched };

Part part_of(const Capture& capture) {
  if (reports_any(capture, kFromLauncher)) return Part::kLaunched;
  if (!capture.facts.contains(facts::kRank)) return Part::kFailed;
  if (reports_any(capture, kFromPeer) || reports_any(capture, kTimedOut)) return Part::kMissedPeer;
  return reports_any(capture, kStopped) ? Part::kWasStopped : Part::kFailed;
}

// Its last step, and whether it had got to a collective in it.
std::pair<int64_t, bool> progress_of(const Capture& capture) {
  if (capture.ops.empty()) return {};
  const int64_t step = capture.ops.back().step;
  return {step, std::ranges::any_of(capture.ops, [&](const Op& op) {
            return op.step == step && operator_of(capture, op).name.starts_with("c10d::");
          })};
}

auto order_of(const Capture& capture) {
  const Part part = part_of(capture);
  const bool silent = fact(capture, facts::kReported) == kEndedAbruptly;
  // Those that were stopped while they waited are ahead of the one that they waited for.
  const auto progress =
      part == Part::kWasStopped ? progress_of(capture) : std::pair<int64_t, bool>();
  return std::tuple(part, progress, failed_at(capture) - (silent ? kNoticeNanoseconds : 0));
}

}  // namespace

bool is_knock_on(const Capture& capture) { return part_of(capture) != Part::kFailed; }

bool outlasted(const Capture& capture, const Capture& peer) {
  return part_of(capture) == Part::kWasStopped && reports_any(peer, kTimedOut);
}

int64_t failed_at(const Capture& capture) {
  return std::max<int64_t>(parse_integer(fact(capture, facts::kFailedAt)).value_or(0), 0);
}

bool failed_before(const Capture& left, const Capture& right) {
  return order_of(left) < order_of(right);
}

}  // namespace torchrepro
