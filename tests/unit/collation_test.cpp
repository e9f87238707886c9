#include "recorder/collation/collation.h"

#include "tests/unit/catch.h"

namespace torchrepro::recorder {
namespace {

Field field(Shape sizes, std::vector<double> values) {
  const View layout = contiguous_view(0, DType::kUInt8, sizes);
  return {.sizes = std::move(sizes),
          .at = [layout, values = std::move(values)](
                    const Shape& position) { return values.at(address_of(layout, position)); },
          .discrete = true};
}

Rows order_of(const Rows& rows) { return {rows.dim, rows.order}; }

// Sentences of two, three and one tokens, with the labels 0, 0 and 1.
std::vector<std::vector<Field>> sentences() {
  return {{field({2}, {1, 2}), field({}, {0})},
          {field({3}, {1, 2, 3}), field({}, {0})},
          {field({1}, {7}), field({}, {1})}};
}

TEST_CASE("the batch dimension of a square tensor is found from its contents") {
  const Shape in_order = {0, 1, 2};
  CHECK(order_of(find_rows(sentences(), {field({3, 3}, {1, 2, 0, 1, 2, 3, 7, 0, 0})})[0]) ==
        Rows{0, in_order});
  CHECK(order_of(find_rows(sentences(), {field({3, 3}, {1, 1, 7, 2, 2, 0, 0, 3, 0})})[0]) ==
        Rows{1, in_order});
  CHECK(order_of(find_rows(sentences(), {field({3, 3}, {0, 1, 2, 1, 2, 3, 0, 0, 7})})[0]) ==
        Rows{0, in_order});
}

TEST_CASE("a batch sorted by length is followed, also in its labels and in what was computed") {
  const auto rows = find_rows(sentences(), {field({3, 3}, {1, 2, 3, 1, 2, 0, 7, 0, 0}),
                                            field({3}, {0, 0, 1}), field({3}, {3, 2, 1})});
  for (const auto& found : rows) CHECK(order_of(found) == Rows{0, {1, 0, 2}});
}

// Counts the reads that match a table whose rows the collator has reversed, and whose columns it
// has rotated or changed.
int64_t reads_for_table(int64_t columns, bool is_changed) {
  constexpr int64_t kRows = 16;
  int64_t reads = 0;
  std::vector<std::vector<Field>> samples(kRows);
  std::vector<Field> batch;
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < kRows; ++row)
      samples[row].push_back(field({}, {static_cast<double>(column * kRows + row)}));
    const auto at = [&reads, source = is_changed ? -1 - column
                                                 : (column + 5) % columns](const Shape& position) {
      ++reads;
      return static_cast<double>(source * kRows + kRows - 1 - position[0]);
    };
    batch.push_back({.sizes = {kRows}, .at = at});
  }
  for (const auto& rows : find_rows(samples, batch))
    REQUIRE((is_changed ? rows.order.empty() : rows.order.at(0) == kRows - 1));
  return reads;
}

TEST_CASE("a batch of many fields is matched with reads in proportion to them") {
  for (const bool is_changed : {false, true})
    CHECK(reads_for_table(4000, is_changed) < 11 * reads_for_table(400, is_changed));
}

// Returns the order that is found for 300 rows of 100 numbers. The samples differ only at `place`,
// and the collate function has swapped the last two samples or has not.
Shape order_of_large_batch(int64_t place, bool swaps) {
  constexpr int64_t kRows = 300;
  const auto value = [=](int64_t row, int64_t at) {
    return static_cast<double>(at == place ? row : 0);
  };
  std::vector<std::vector<Field>> samples;
  samples.reserve(kRows);
  for (int64_t row = 0; row < kRows; ++row)
    samples.push_back({{{100}, [=](const Shape& position) { return value(row, position[0]); }}});
  const Field batch{{kRows, 100}, [=](const Shape& position) {
                      const int64_t row = position[0];
                      return value(swaps && row >= kRows - 2 ? row ^ 1 : row, position[1]);
                    }};
  return find_rows(samples, {batch})[0].order;
}

TEST_CASE("a large batch is taken to be in order only if its rows show so") {
  // The quick comparison reads the first place, and not the second.
  const int64_t place = GENERATE(33, 2);
  CHECK(order_of_large_batch(place, /*swaps=*/false).size() == 300);
  CHECK(order_of_large_batch(place, /*swaps=*/true).empty());
}

TEST_CASE("without evidence there is no match") {
  CHECK(find_rows(sentences(), {field({3}, {5, 6, 9})})[0].order.empty());
  CHECK(find_rows(sentences(), {field({6}, {1, 2, 1, 2, 3, 7})})[0].order.empty());
}

TEST_CASE("boxes joined end to end are not rows, even if there are as many as images") {
  const std::vector<std::vector<Field>> images = {{field({}, {10}), field({2}, {4, 5})},
                                                  {field({}, {20}), field({0}, {})}};
  const auto rows = find_rows(images, {field({2}, {10, 20}), field({2}, {4, 5})});
  CHECK(rows[0] == Rows{0, {0, 1}});
  CHECK(rows[1].order.empty());
}

TEST_CASE("a tensor that was reordered alone does not take the order of the others") {
  const Field tokens = field({3, 3}, {1, 2, 0, 1, 2, 3, 7, 0, 0});
  const auto rolled = find_rows(sentences(), {tokens, field({3}, {1, 0, 0})});
  CHECK(rolled[1].order == Shape{2, Rows::kUnknown, Rows::kUnknown});
  CHECK(find_rows(sentences(), {tokens, field({3}, {0, 0, 1})})[1].order == Shape{0, 1, 2});
}

TEST_CASE("the values that the collator made are distinguished from those of the samples") {
  const auto made_in = [](const Field& tensor) {
    return find_rows(sentences(), {field({3, 3}, {1, 2, 0, 1, 2, 3, 7, 0, 0}), tensor})[1].collator;
  };
  CHECK(made_in(field({3}, {0, 0, 1})) == CollatorValues{});
  CHECK(made_in(field({3, 3}, {1, 2, -1, 1, 2, 3, 7, -1, -1})) == CollatorValues{.padding = {-1}});
  CHECK(made_in(field({3, 3}, {-1, 1, 2, 1, 2, 3, -1, -1, 7})) == CollatorValues{.padding = {-1}});
  CHECK(made_in(field({3, 3}, {1, 9, 0, 1, 2, 3, 7, 0, 0})) == CollatorValues{.inserted = {0, 9}});
  CHECK(made_in(field({3}, {-1, -1, 0})) == CollatorValues{.computed = true});
  CHECK(made_in(field({3}, {0, -1, 1})) == CollatorValues{.inserted = {-1}});
}

TEST_CASE("a tensor that is passed on belongs to its sample as a whole") {
  auto samples = sentences();
  samples[1][0].identity = &samples;
  CHECK(find_rows(samples, {samples[1][0]})[0] == Rows{-1, {1}});
}

}  // namespace
}  // namespace torchrepro::recorder
