#include "replayer/analysis/verify/judge.h"

#include <ATen/ops/randn.h>

#include "replayer/analysis/verify/quick_check.h"
#include "tests/unit/catch.h"

namespace torchrepro::analysis {
namespace {

// Holds a capture of one op, and a memory with random values for the op's arguments.
struct OneOp {
  OneOp(Operator recorded, std::vector<Value> arguments)
      : capture(capture_of(std::move(recorded), std::move(arguments))), memory(capture, c10::kCPU) {
    for_each_view(capture.ops[0].arguments,
                  [&](const View& view) { memory.store(view, at::randn(view.sizes, at::kFloat)); });
  }

  static Capture capture_of(Operator recorded, std::vector<Value> arguments) {
    Capture capture{.operators = {std::move(recorded)},
                    .ops = {{.arguments = std::move(arguments)}}};
    for_each_view(capture.ops[0].arguments, [&](View& view) {
      view.storage = capture.storages.size();
      capture.storages.emplace_back();
    });
    return capture;
  }

  at::Tensor argument(size_t index) {
    return memory.tensor(*capture.ops[0].arguments[index].as<View>());
  }

  Capture capture;
  replayer::Memory memory;
};

Value floats_of(const Shape& sizes) { return {contiguous_view(0, DType::kFloat32, sizes)}; }

TEST_CASE("one wrong element is found in any slice of a large elementwise op") {
  const auto [sizes, broadcast] = GENERATE(table<Shape, Shape>(
      {{{701, 503}, {503}}, {{701, 503}, {701, 1}}, {{2, 200'003}, {2, 1}}, {{400'001}, {}}}));
  OneOp op({"aten::mul", "Tensor", Effect::kCompute, {{"self"}, {"other"}}},
           {floats_of(sizes), floats_of(broadcast)});
  const OpParts parts = split_into_parts(op.capture, 0, op.memory);
  const auto right = op.argument(0).mul(op.argument(1));
  const LiveCase& live = parts.parts.at(0).live;
  CHECK(check_quickly(live, measure_case(live.ops, false), {{{}, right}}, c10::kCPU).value() <
        kNearMiss);

  Judge judge(op.capture, c10::kCPU);
  for (const int64_t index : {int64_t{0}, right.numel() / 2, right.numel() - 1}) {
    for (const double error : {0.01, -0.01, double{NAN}}) {
      const auto found = right.clone();
      found.view(-1)[index].add_(error);
      const Comparison comparison = judge.judge(parts, {{{}, found}}, false).comparison;
      REQUIRE(wrong_in(comparison) != nullptr);
      CHECK(wrong_in(comparison)->position == unravel(index, sizes));
    }
  }
}

TEST_CASE("an op on lists is judged by item, and by a sample if its copies are too large") {
  constexpr size_t kItems = 41;
  constexpr size_t kOddItem = 17;
  Value::List list(kItems, floats_of({100}));
  list[kOddItem] = floats_of({3, 5});
  OneOp op({"aten::_foreach_neg_", "", Effect::kCompute, {{"self", Access::kReadWrite}}}, {{list}});

  const OpParts sample = split_into_parts(op.capture, 0, op.memory, /*most_copied=*/4000);
  CHECK(sample.is_sample);
  CHECK((sample.parts.size() >= 10 && sample.parts.size() <= 13));
  for (const size_t item : {size_t{0}, kOddItem, kItems - 1})
    CHECK(std::ranges::count(sample.parts, item, &Part::item) == 1);

  const OpParts all = split_into_parts(op.capture, 0, op.memory);
  CHECK((!all.is_sample && all.parts.size() == kItems));
  std::vector<Output> outputs;
  for_each_view(op.capture.ops[0].arguments, [&](const View& view) {
    outputs.push_back({{0, true, 0, outputs.size()}, op.memory.tensor(view).neg_()});
  });
  Judge judge(op.capture, c10::kCPU);
  CHECK(std::get<Difference>(judge.judge(all, outputs, false).comparison).count == 0);
  outputs[23].values[7].add_(0.01);
  const auto wrong = std::get<Difference>(judge.judge(all, outputs, false).comparison);
  CHECK((wrong.count == 1 && wrong.output == outputs[23].id && wrong.position == Shape{7}));
}

}  // namespace
}  // namespace torchrepro::analysis
