// Checks which part of a table an op that looks values up has touched.

#include "pytorch/ops/lookups.h"

#include "pytorch/ops/graph_calls.h"
#include "tests/unit/catch.h"

namespace torchrepro::ops {
namespace {

const View kLookupTable = contiguous_view(0, DType::kFloat32, {4, 3});

View lookup_indices(const Shape& sizes) { return contiguous_view(1, DType::kInt64, sizes); }

// Returns the first and the end element of each touched range, or nothing for the whole table.
std::optional<Shape> touched_by(const GraphCall& call, const Shape& indices) {
  auto bound = bind_call(call).value();
  const Capture capture{
      .operators = {bound.op}, .storages = {{}, {}}, .ops = {{.arguments = bound.arguments}}};
  const auto lookup = lookup_in(capture, capture.ops[0], kLookupTable);
  if (!lookup) return std::nullopt;
  Shape ends;
  for (const Range range : touched_bytes(*lookup, std::as_bytes(std::span(indices))))
    ends.insert(ends.end(), {range.begin / 4, range.end / 4});
  return ends;
}

TEST_CASE("an embedding touches the rows of its valid ids") {
  const GraphCall call{"aten::embedding", {{kLookupTable}, {lookup_indices({4})}}};
  CHECK(touched_by(call, {3, 0, 99, 0}) == Shape{0, 3, 9, 12});
  CHECK(touched_by(call, {2, 1, 1, 4}) == Shape{3, 9});
}

TEST_CASE("a loss and a gather touch one element for each index") {
  const Value mean{int64_t{1}};
  const GraphCall loss{"aten::nll_loss_forward",
                       {{kLookupTable}, {lookup_indices({4})}, {}, mean, {int64_t{-100}}}};
  CHECK(touched_by(loss, {1, -100, 37, 2}) == Shape{1, 2, 11, 12});
  const GraphCall gather{"aten::gather", {{kLookupTable}, {int64_t{-2}}, {lookup_indices({1, 3})}}};
  CHECK(touched_by(gather, {3, 0, 4}) == Shape{1, 2, 9, 10});
}

TEST_CASE("an op that writes through its indices needs its whole input") {
  const GraphCall call{"aten::scatter.value",
                       {{kLookupTable}, {int64_t{0}}, {lookup_indices({1, 1})}, {1.0}}};
  CHECK(!touched_by(call, {0}));
}

}  // namespace
}  // namespace torchrepro::ops
