#include "replayer/analysis/collectives.h"

#include "formats/process_end.h"
#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro {
namespace {

using Evidence = CollectiveMismatch::Evidence;

constexpr const char* kTimeout = "RuntimeError: Watchdog caught collective operation timeout";

// Returns a rank that has called one all-reduce for each of these element counts.
Capture rank_with(const std::string& reported, const std::vector<int64_t>& counts) {
  Capture rank = testing::small_capture();
  rank.facts = {{"rank", "0"}, {"reported", reported}};
  classify_stored_end(rank);
  for (const int64_t elements : counts) {
    rank.collectives.push_back({.group = "0",
                                .number = std::ssize(rank.collectives) + 1,
                                .name = "all_reduce",
                                .elements = elements});
  }
  return rank;
}

// Holds the ranks that differ and the evidence, or nullopt if there is no mismatch.
using Verdict = std::optional<std::pair<std::vector<int64_t>, Evidence>>;

Verdict judge(const std::vector<Capture>& ranks) {
  std::vector<const Capture*> job;
  job.reserve(ranks.size());
  for (const auto& rank : ranks) job.push_back(&rank);
  const auto mismatch = find_collective_mismatch(job);
  if (!mismatch) return std::nullopt;
  std::vector<int64_t> differing;
  for (const Capture* rank : mismatch->differing) differing.push_back(rank - ranks.data());
  return {{differing, mismatch->evidence}};
}

TEST_CASE("a size mismatch is blamed on the minority, or else on the rank that changed") {
  const Capture usual = rank_with(kTimeout, {4, 4, 4});
  const Capture unusual = rank_with(kTimeout, {4, 4, 5});
  CHECK(judge({unusual, usual, unusual}) == Verdict({{1}, Evidence::kMinority}));
  CHECK(judge({usual, unusual}) == Verdict({{1}, Evidence::kHistory}));
  CHECK(judge({rank_with(kTimeout, {4}), rank_with(kTimeout, {5})}) ==
        Verdict({{}, Evidence::kNone}));
}

TEST_CASE("a rank that is behind differs only if another waited for it in vain") {
  const Capture behind = rank_with("SIGTERM", {4, 4});
  CHECK(judge({rank_with(kTimeout, {4, 4, 4}), behind}) == Verdict({{1}, Evidence::kAbsent}));
  CHECK_FALSE(judge({rank_with("SIGTERM", {4, 4, 4}), behind}));
  CHECK_FALSE(judge({rank_with(kTimeout, {4, 4}), behind}));
  CHECK_FALSE(judge({rank_with(kTimeout, {4, 4, 4}), rank_with("KeyError: 'loss'", {4, 4})}));
}

}  // namespace
}  // namespace torchrepro
