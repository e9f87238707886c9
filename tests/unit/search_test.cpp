#include <algorithm>
#include <set>

#include "minimizer/shrink_span.h"
#include "replayer/python_runner/reduce_subset.h"
#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

// Tests the two searches of the minimizer with fake predicates, so no op is run.
namespace torchrepro::testing {
namespace {

using minimizer::shrink_span;
using minimizer::Span;
using python_runner::reduce_subset;
using python_runner::Subset;

TEST_CASE("the items that matter are found among a thousand in few tries") {
  int tries = 0;
  const Subset needed = {17, 600};
  const auto kept = reduce_subset(1000, [&](const Subset& subset) {
    ++tries;
    return std::ranges::includes(subset, needed);
  });
  CHECK(kept == needed);
  CHECK(tries < 60);
}

TEST_CASE("whatever the predicate, the subset fails and is 1-minimal") {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const size_t count = seed % 40;
    const auto fails = [&](const Subset& subset) {
      uint64_t hash = seed;
      for (const size_t item : subset) hash = hash * 1000003 + item + 1;
      return subset.size() == count || Random(hash)() % 4 == 0;
    };
    const auto kept = reduce_subset(count, fails);
    REQUIRE(fails(kept));
    for (size_t i = 0; i < kept.size(); ++i) {
      Subset smaller = kept;
      smaller.erase(smaller.begin() + i);
      REQUIRE_FALSE(fails(smaller));
    }
  }
}

TEST_CASE("a span shrinks to exactly the part that matters") {
  Random random(4);
  for (int round = 0; round < 500; ++round) {
    const int64_t length = between(random, 1, 100'000);
    const int64_t first = between(random, 0, length - 1);
    const Span needed{first, between(random, 1, round % 2 == 0 ? 1 : length - first)};
    int tries = 0;
    const Span found = shrink_span(length, 0, [&](Span span) {
      ++tries;
      return span.start <= needed.start && needed.start + needed.length <= span.start + span.length;
    });
    REQUIRE(found == needed);
    REQUIRE(tries < 250);
  }
}

TEST_CASE("a good hint takes one try, and a size that is the bound takes five") {
  int tries = 0;
  CHECK(shrink_span(8192, 77, [&](Span span) { return ++tries > 0 && span.start == 77; }) ==
        Span{77, 1});
  CHECK(std::exchange(tries, 0) == 1);
  CHECK(shrink_span(50257, 0, [&](Span) { return ++tries < 0; }) == Span{0, 50257});
  CHECK(tries == 5);
}

TEST_CASE("a size that must stay divisible is halved") {
  CHECK(shrink_span(256, 0, [](Span span) { return span.length % 8 == 0; }).length == 8);
}

}  // namespace
}  // namespace torchrepro::testing
