#include <algorithm>

#include "replayer/scanner/search.h"
#include "tests/unit/catch.h"

namespace torchrepro::scanner {
namespace {

std::vector<SampleLayout> clips(const Shape& lengths) {
  std::vector<SampleLayout> layouts;
  for (const int64_t length : lengths) layouts.push_back({{"sample", "float32", {length}}});
  return layouts;
}

Result fails_if(bool condition) {
  return {condition ? Result::Kind::kFails : Result::Kind::kPasses};
}

TEST_CASE("a bad value is named only if its sample fails alone and the others pass together") {
  const auto has_two = [](const Places& places) {
    return fails_if(std::ranges::count(places, 2) > 0);
  };
  CHECK(Search(has_two, {4}).find_bad_values(4) == Places{2});
  CHECK_FALSE(Search([](const Places&) { return fails_if(true); }, {4}).find_bad_values(4));
  CHECK_FALSE(Search([](const Places& places) { return fails_if(places.size() > 3); }, {4})
                  .find_bad_values(4));
}

TEST_CASE("one short clip among many is found by bisection") {
  Shape lengths(256, 50);
  lengths[200] = 3;
  int tries = 0;
  const auto too_short = [&](const Places& places) {
    ++tries;
    return fails_if(std::ranges::any_of(places, [&](size_t place) { return lengths[place] < 5; }));
  };
  CHECK(Search(too_short, {256}).find_suspects(clips(lengths), 256, 0) == Places{200});
  CHECK(tries < 25);
}

TEST_CASE("a sample that fails and looks like the others is no suspect") {
  const auto has_two = [](const Places& places) {
    return fails_if(std::ranges::count(places, 2) > 0);
  };
  CHECK_FALSE(Search(has_two, {4}).find_suspects(clips({5, 9, 7, 6}), 4, 0));
  CHECK(Search(has_two, {4}).find_suspects(clips({5, 9, 1, 6}), 4, 0) == Places{2});
}

TEST_CASE("a difference gives the range of the others") {
  const auto samples = clips({9, 60, 82, 70});
  const auto found = differences(samples[0], layouts_without(samples, {0}));
  REQUIRE(found.size() == 1);
  CHECK(found[0].own == "sample has length 9");
  CHECK(found[0].others == "the others have 60 to 82");
  CHECK(differences(samples[3], layouts_without(samples, {3})).empty());
}

}  // namespace
}  // namespace torchrepro::scanner
