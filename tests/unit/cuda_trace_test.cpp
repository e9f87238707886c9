// Builds traces as a CUDA job would leave them, and replays them on the CPU.
#include <ATen/core/dispatch/Dispatcher.h>

#include "pytorch/ops/describe.h"
#include "replayer/analysis/divergence.h"
#include "replayer/analysis/replay.h"
#include "replayer/python_runner/elements.h"
#include "tests/unit/catch.h"

namespace torchrepro {
namespace {

constexpr DType kInt32{3};
constexpr DType kHalf{5};
constexpr DType kFloat = DType::kFloat32;
constexpr DType kLong = DType::kInt64;

Value number(int64_t value) { return {value}; }

Value numbers(const Shape& values) {
  Value::List list;
  for (const int64_t value : values) list.push_back(number(value));
  return {list};
}

class Trace {
 public:
  Value fresh(DType dtype, const Shape& sizes) {
    capture_.storages.push_back({{"cuda", 0}});
    return {contiguous_view(capture_.storages.size() - 1, dtype, sizes)};
  }

  Value saved(DType dtype, const Shape& sizes, const std::vector<int>& values = {1}) {
    Value tensor = fresh(dtype, sizes);
    Bytes bytes;
    for (const int value : values) {
      const Bytes element = python_runner::element_bytes(dtype, value);
      bytes.insert(bytes.end(), element.begin(), element.end());
    }
    pending_.push_back({SnapshotKind::kInput, *tensor.as<View>(), Blob(bytes)});
    return tensor;
  }

  // Arguments that are left out are None.
  Trace& add(const char* name, const char* overload, std::vector<Value> arguments,
             std::vector<Value> results = {}) {
    const auto handle = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
    arguments.resize(handle.schema().arguments().size());
    capture_.operators.push_back(ops::describe(handle));
    Op& op = capture_.ops.emplace_back();
    op.operator_id = capture_.operators.size() - 1;
    op.arguments = std::move(arguments);
    op.results = std::move(results);
    op.snapshots = std::exchange(pending_, {});
    return *this;
  }

  // Saves the tensor as a checked operand of the next op, with the value that the device computed.
  void save_checked_operand(const Value& tensor, int value) {
    const View& view = *tensor.as<View>();
    pending_.push_back(
        {SnapshotKind::kDerived, view, Blob(python_runner::element_bytes(view.dtype, value))});
  }

  [[nodiscard]] Recomputation::Result recomputed() const {
    return recompute_bad_value(capture_, *replay().failure(), {}).result;
  }

  void set_fact(const std::string& key, const std::string& value) { capture_.facts[key] = value; }

  [[nodiscard]] Replay replay() const { return torchrepro::replay(capture_, {.quiet = true}); }

  // Returns the bad element and its position, as in "7 at 1", or else the kind of outcome.
  [[nodiscard]] std::string bad_element() const {
    const Replay result = replay();
    const Failed* failure = result.failure();
    if (failure == nullptr)
      return std::holds_alternative<Passed>(result.outcome) ? "passed" : "inconclusive";
    if (!failure->bad_element) return failure->message;
    return std::to_string(std::get<int64_t>(failure->bad_element->value)) + " at " +
           std::to_string(failure->bad_element->position.back());
  }

 private:
  Capture capture_{{{"reported", "CUDA error: device-side assert triggered"}}};
  std::vector<Snapshot> pending_;
};

TEST_CASE("an input that the CPU accepts or crashes on is caught by our own check") {
  Trace t;
  std::string expected;
  SECTION("a negative repeat with a given size") {
    t.add("aten::repeat_interleave", "Tensor", {t.saved(kLong, {2}, {5, -2}), number(3)});
    expected = "-2 at 1";
  }
  SECTION("bag offsets that decrease") {
    t.add("aten::_embedding_bag", "",
          {t.saved(kFloat, {4, 2}),
           t.saved(kLong, {5}),
           t.saved(kLong, {3}, {0, 3, 2}),
           {false},
           number(2),
           {false},
           {},
           {false},
           number(-1)});
    expected = "2 at 2";
  }
  SECTION("a CTC label, but not the padding after it") {
    t.add("aten::_ctc_loss", "",
          {t.saved(kFloat, {6, 2, 4}),
           t.saved(kLong, {2, 2}, {1, -1, 2, 4}),
           numbers({6, 6}),
           numbers({1, 2}),
           number(0),
           {false}});
    expected = "4 at 1";
  }
  SECTION("an embedding's gradient") {
    t.add("aten::embedding_dense_backward", "",
          {t.saved(kFloat, {2, 3}), t.saved(kLong, {2}, {0, 9}), number(4), number(-1), {true}});
    expected = "9 at 1";
  }
  SECTION("pooling indices") {
    t.add("aten::adaptive_max_pool2d_backward", "",
          {t.saved(kFloat, {1, 1, 1}), t.saved(kFloat, {1, 2, 3}), t.saved(kLong, {1, 1, 1}, {6})});
    expected = "6 at 0";
  }
  SECTION("a fractional pool's volume") {
    t.add("aten::fractional_max_pool3d_backward", "",
          {t.saved(kFloat, {1, 1, 1, 1}), t.saved(kFloat, {1, 2, 2, 2}), numbers({1, 1, 1}),
           numbers({1, 1, 1}), t.saved(kLong, {1, 1, 1, 1}, {8})});
    expected = "8 at 0";
  }
  SECTION("segment offsets") {
    t.add("aten::segment_reduce", "",
          {t.saved(kFloat, {3}),
           {std::string("sum")},
           {},
           {},
           t.saved(kLong, {2}, {0, 99}),
           number(0),
           {false}});
    expected = "99 at 1";
  }
  SECTION("group offsets") {
    t.add("aten::_grouped_mm", "",
          {t.saved(kHalf, {16, 8}), t.saved(kHalf, {2, 8, 8}), t.saved(kInt32, {2}, {8, 24})});
    expected = "24 at 1";
  }
  SECTION("sparse coordinates") {
    const Sparse sparse{
        SparseLayout::kCoo,
        {9, 3},
        false,
        {*t.saved(kLong, {2, 2}, {8, 0, 1, 5}).as<View>(), *t.saved(kFloat, {2}).as<View>()}};
    t.add("aten::_to_dense", "", {{sparse}});
    expected = "5 at 1";
  }
  SECTION("row indices") {
    t.add("aten::_convert_indices_from_coo_to_csr", "",
          {t.saved(kLong, {2}, {0, 70}), number(3), {false}});
    expected = "70 at 1";
  }
  CHECK(t.bad_element() == expected);
}

TEST_CASE("a group must start at a multiple of 16 bytes only where the kernel needs it") {
  constexpr DType kBFloat16{15};
  const auto bad_element = [&](const char* capability, DType dtype, const Shape& left,
                               const Shape& right) {
    Trace t;
    t.set_fact("gpu_capability", capability);
    t.add("aten::_grouped_mm", "",
          {t.saved(dtype, left), t.saved(dtype, right), t.saved(kInt32, {3}, {8, 12, 21})});
    return t.bad_element();
  };
  CHECK(bad_element("90", kBFloat16, {8, 24}, {24, 8}) == "12 at 1");
  CHECK(bad_element("100", kBFloat16, {3, 8, 8}, {8, 24}) == "12 at 1");
  CHECK(bad_element("90", kBFloat16, {24, 8}, {3, 8, 8}) == "passed");
  CHECK(bad_element("80", kBFloat16, {8, 24}, {24, 8}) == "passed");
  CHECK(bad_element("90", kHalf, {8, 24}, {24, 8}) == "passed");
}

TEST_CASE("the offsets of float8 groups are checked, although the CPU has no such kernel") {
  constexpr DType kFloat8{24};
  const auto bad_element = [&](const Shape& left, const Shape& right, int first, int last) {
    Trace t;
    t.set_fact("gpu_capability", "90");
    t.add("aten::_scaled_grouped_mm", "",
          {t.saved(kFloat8, left), t.saved(kFloat8, right), t.saved(kFloat, {32}),
           t.saved(kFloat, {32}), t.saved(kInt32, {2}, {first, last})});
    return t.bad_element();
  };
  CHECK(bad_element({32, 16}, {2, 16, 16}, 8, 40) == "40 at 1");
  CHECK(bad_element({16, 32}, {32, 16}, 8, 32) == "8 at 0");
  CHECK(bad_element({16, 32}, {32, 16}, 16, 32) == "inconclusive");
}

TEST_CASE("the first bag starts at 0 and the last runs to the end, as on CUDA") {
  Trace t;
  const Value sums = t.fresh(kFloat, {2, 1});
  t.add("aten::_embedding_bag", "",
        {t.saved(kFloat, {1, 1}),
         t.saved(kLong, {9}, {0}),
         t.saved(kLong, {3}, {1, 2, 4}),
         {false},
         number(0),
         {false},
         {},
         {true},
         number(-1)},
        {sums});
  const Value indices = t.fresh(kLong, {2, 1});
  t.add("aten::copy_", "", {indices, sums, {false}}, {indices});
  const int64_t bound = GENERATE(2, 3);
  t.add("aten::take", "", {t.saved(kFloat, {bound}), indices});
  CHECK(t.bad_element() == (bound == 2 ? "2 at 0" : "7 at 0"));
}

TEST_CASE(
    "a value that differs from the CPU's is a divergence only if rounding cannot explain it") {
  using enum Recomputation::Result;
  const auto outcome = [](double scale, int on_device) {
    Trace t;
    const Value product = t.fresh(kFloat, {1});
    const Value index = t.fresh(kLong, {1});
    t.add("aten::mul", "Scalar", {t.saved(kFloat, {1}), {scale}}, {product});
    t.add("aten::copy_", "", {index, product, {false}}, {index});
    t.save_checked_operand(index, on_device);
    t.add("aten::take", "", {t.saved(kFloat, {10}), index});
    return t.recomputed();
  };
  CHECK(outcome(10.5, 10) == kBadOnCpuToo);
  CHECK(outcome(9.9999, 10) == kWithinRounding);
  CHECK(outcome(9.5, 10) == kDiverged);
  CHECK(outcome(9.9999, 500) == kDiverged);
}

TEST_CASE("zeros that hold something else by the time they are read are no kernel's fault") {
  Trace t;
  const Value index = t.fresh(kLong, {1});
  t.add("aten::zeros", "", {numbers({1}), number(4)}, {index});
  t.save_checked_operand(index, 500);
  t.add("aten::take", "", {t.saved(kFloat, {10}), index});
  CHECK(t.recomputed() == Recomputation::Result::kNotNeeded);
}

TEST_CASE("an error that only the CPU raises is not blamed") {
  Trace t;
  t.add("aten::floor_divide", "", {t.saved(kLong, {1}), t.saved(kLong, {1}, {0})});
  CHECK(t.bad_element() == "inconclusive");
  t.add("aten::take", "", {t.saved(kFloat, {2}), t.saved(kLong, {1}, {2})});
  CHECK(t.bad_element() == "2 at 0");
}

TEST_CASE("arguments that the CPU rejects are widened") {
  Trace t;
  const Value probabilities = t.fresh(kFloat, {1, 4});
  t.add("aten::_softmax", "", {t.saved(kHalf, {1, 4}), number(1), {true}}, {probabilities});
  t.add("aten::_softmax_backward_data", "", {probabilities, probabilities, number(1), number(5)},
        {t.fresh(kHalf, {1, 4})});
  t.add("aten::native_layer_norm_backward", "",
        {t.saved(kHalf, {2, 4}),
         t.saved(kHalf, {2, 4}),
         numbers({4}),
         t.saved(kFloat, {2, 1}),
         t.saved(kFloat, {2, 1}),
         t.saved(kHalf, {4}),
         t.saved(kHalf, {4}),
         {Value::List(3, {true})}});
  CHECK(t.bad_element() == "passed");
  CHECK(t.replay().ops_on_placeholders == 0);
}

TEST_CASE("a CPU fallback's result takes the recorded dtype and strides, and needs no reserve") {
  Trace t;
  Value product = t.fresh(kFloat, {2, 2});
  product.as<View>()->strides = {1, 2};
  t.add("aten::mm", "dtype",
        {t.saved(kHalf, {2, 1}, {0, 1}), t.saved(kHalf, {1, 2}, {7, 0}), number(6)}, {product});
  const Value statistics = t.saved(kFloat, {2});
  const Value reserve = t.fresh(DType::kUInt8, {64});
  t.add("aten::cudnn_batch_norm", "",
        {product, statistics, statistics, {}, {}, {true}, {0.1}, {1e-5}},
        {t.fresh(kFloat, {2, 2}), t.fresh(kFloat, {2}), t.fresh(kFloat, {2}), reserve});
  t.add("aten::cudnn_batch_norm_backward", "",
        {product, product, statistics, {}, {}, statistics, statistics, {1e-5}, reserve});
  // Element [1, 0] is the second in memory only if the product was laid out as recorded.
  const Value indices = t.fresh(kLong, {4});
  t.add("aten::copy_", "",
        {indices, {contiguous_view(product.as<View>()->storage, kFloat, {4})}, {false}}, {indices});
  t.add("aten::take", "", {statistics, indices});
  CHECK(t.bad_element() == "7 at 1");
  CHECK(t.replay().failure()->certainty == Certainty::kApproximate);
  CHECK(t.replay().ops_skipped == 0);
}

}  // namespace
}  // namespace torchrepro
