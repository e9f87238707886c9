#include "replayer/analysis/ranks.h"

#include "formats/process_end.h"

#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro {
namespace {

Capture rank_ended(std::string_view reported, int second, int64_t step = 7) {
  Capture capture = testing::small_capture();
  capture.facts = {{"rank", "0"},
                   {"reported", std::string(reported)},
                   {"failed_at", std::to_string(second) + "000000000"}};
  capture.ops[0].step = step;
  classify_stored_end(capture);
  return capture;
}

Capture aborted(const std::string& uncaught, int second) {
  Capture capture = rank_ended("SIGABRT", second);
  capture.facts["uncaught"] = uncaught;
  classify_stored_end(capture);
  return capture;
}

PeerFindings::Relation relation_of(const Capture& first, const Capture& peer) {
  const std::vector<NamedCapture> job = {{"first", first}, {"peer", peer}};
  return relate_to_peers(job).relation;
}

TEST_CASE("a rank that hung comes before the peer whose watchdog gave up on it") {
  const Capture peer = aborted("[Rank 0] Watchdog caught collective operation timeout", 1);
  CHECK(is_secondary_failure(peer));
  CHECK(relation_of(rank_ended("SIGTERM", 2), peer) == PeerFindings::Relation::kMayHaveHung);
  CHECK(failed_before(rank_ended("SIGTERM", 2), peer));
  CHECK(failed_before(rank_ended(kEndedAbruptly, 2), peer));
}

TEST_CASE("a rank that aborts for a reason other than a timeout comes first") {
  for (const char* uncaught : {"", "watchdog thread terminated with exception: CUDA error"}) {
    const Capture cause = aborted(uncaught, 3);
    CHECK_FALSE(is_secondary_failure(cause));
    CHECK(relation_of(cause, rank_ended("SIGTERM", 4)) == PeerFindings::Relation::kOwnFailure);
    CHECK(failed_before(cause, rank_ended("SIGTERM", 2)));
  }
}

TEST_CASE("of the ranks that were stopped, the one that was behind comes first") {
  CHECK(failed_before(rank_ended("SIGTERM", 2, /*step=*/6), rank_ended("SIGTERM", 1)));
  Capture waiting = rank_ended("SIGTERM", 1);
  waiting.operators[0].name = "c10d::allreduce_";
  CHECK(failed_before(rank_ended("SIGTERM", 2), waiting));
  CHECK(failed_before(rank_ended("SIGTERM", 1), rank_ended("SIGTERM", 2)));
}

// Returns a rank that ran between two times and called one collective. All such ranks share one
// `record` command.
NamedCapture rank_that_ran(const char* rank, const char* port, int from, int to) {
  Capture capture = rank_ended("KeyError", to);
  capture.facts["rank"] = rank;
  capture.facts.insert({{"run", "one"},
                        {"master_port", port},
                        {"started_at", std::to_string(from)},
                        {"last_seen_at", std::to_string(to)}});
  capture.collectives.push_back({.group = "0", .number = 1, .name = "all_reduce"});
  return {rank, capture};
}

size_t size_of_latest_job(std::vector<NamedCapture> captures) {
  return put_first_failure_first(captures, {});
}

TEST_CASE("ranks are one job if they ran together, with one port and different numbers") {
  const auto latest = rank_that_ran("0", "29500", 10, 20);
  CHECK(size_of_latest_job({latest, rank_that_ran("1", "29500", 11, 18)}) == 2);
  CHECK(size_of_latest_job({latest, rank_that_ran("1", "29500", 1, 9)}) == 1);
  CHECK(size_of_latest_job({latest, rank_that_ran("1", "29501", 11, 18)}) == 1);
  CHECK(size_of_latest_job({latest, rank_that_ran("0", "29500", 11, 19),
                            rank_that_ran("1", "29500", 11, 18)}) == 2);
}

}  // namespace
}  // namespace torchrepro
