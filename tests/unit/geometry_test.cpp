// Each function is compared with a walk over every element, on random layouts.
#include <set>

#include "recorder/encoding/storage_table.h"
#include "recorder/journal/strided_bytes.h"
#include "replayer/engine/certainty_map.h"
#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro::testing {
namespace {

std::set<int64_t> bytes_of(const View& view) {
  std::set<int64_t> bytes;
  for (int64_t index = 0; index < element_count(view.sizes); ++index) {
    for (int64_t i = 0; i < info(view.dtype).size; ++i)
      bytes.insert(address_of(view, unravel(index, view.sizes)) + i);
  }
  return bytes;
}

TEST_CASE("runs cover a view's bytes and no others") {
  Random random(1);
  for (int round = 0; round < 2000; ++round) {
    const View view = random_view(random);
    std::set<int64_t> visited;
    for_each_run(view, [&](Range run) {
      for (int64_t at = run.begin; at < run.end; ++at) visited.insert(at);
    });
    REQUIRE(visited == bytes_of(view));
    if (!visited.empty()) CHECK(extent(view) == Range{*visited.begin(), *visited.rbegin() + 1});
  }
}

TEST_CASE("an address gives back its position in a transposed slice") {
  const View view{0, DType::kInt64, 3, {2, 3}, {1, 10}};
  for (int64_t index = 0; index < 6; ++index) {
    const Shape position = unravel(index, view.sizes);
    CHECK(position_at(view, address_of(view, position)) == position);
  }
  CHECK_FALSE(position_at(view, 5 * 8));
  CHECK_FALSE(position_at(view, 2 * 8));
}

TEST_CASE("strided bytes hold every byte of their tensor, in the order of their view") {
  Random random(2);
  const Bytes storage = random_bytes(random, 1024);
  for (int round = 0; round < 2000; ++round) {
    const View view = random_view(random);
    const auto strided =
        recorder::tight_bytes({info(view.dtype).size, view.offset, view.sizes, view.strides});
    const View saved = recorder::view_of(strided, 0);
    REQUIRE(std::ranges::includes(bytes_of(saved), bytes_of(view)));
    const int64_t skip = between(random, 0, strided.size());
    Bytes copied(strided.size() - skip);
    recorder::copy_strided(strided, storage.data(), skip, copied);
    for (int64_t i = skip; i < strided.size(); ++i)
      REQUIRE(copied[i - skip] == storage[address_of(saved, unravel(i, saved.sizes))]);
  }
}

TEST_CASE("columns of a large table cost only their own bytes") {
  const Shape sizes = {20, 35};
  const Shape strides = {1'000'000, 1};
  CHECK(recorder::tight_bytes({8, 500, sizes, strides}).size() == 20 * 35 * 8);
}

TEST_CASE("certainty is kept for each byte") {
  Random random(3);
  replayer::CertaintyMap map;
  std::vector<Certainty> expected(1024, Certainty::kMissing);
  for (int round = 0; round < 3000; ++round) {
    const View written = random_view(random);
    const auto certainty = static_cast<Certainty>(between(random, 0, 3));
    map.set(written, certainty);
    for (const int64_t at : bytes_of(written)) expected[at] = certainty;
    const View read = random_view(random);
    auto worst = Certainty::kExact;
    for (const int64_t at : bytes_of(read)) worst = std::max(worst, expected[at]);
    REQUIRE(map.worst(read) == worst);
  }
}

TEST_CASE("coverage joins ranges that touch") {
  recorder::Coverage coverage;
  coverage.add({20, 30});
  coverage.add({0, 10});
  CHECK(coverage.contains({2, 10}));
  CHECK_FALSE(coverage.contains({5, 25}));
  coverage.add({10, 20});
  CHECK(coverage.contains({0, 30}));
  CHECK_FALSE(coverage.contains({0, 31}));
}

}  // namespace
}  // namespace torchrepro::testing
