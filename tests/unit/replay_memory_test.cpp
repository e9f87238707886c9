#include <ATen/ops/full.h>

#include "replayer/engine/interpreter.h"
#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro::replayer {
namespace {

constexpr int64_t kLargeCount = 1 << 16;
constexpr int64_t kLargeBytes = kLargeCount * 4;

// Returns a snapshot of floats that all have this value, and counts how often it is read.
Snapshot counted_snapshot(const View& view, float value, int& reads) {
  return {SnapshotKind::kInput, view,
          Blob(byte_count(view), [value, &reads](int64_t /*offset*/, std::span<std::byte> into) {
            ++reads;
            std::fill_n(reinterpret_cast<float*>(into.data()), into.size() / sizeof value, value);
          })};
}

// A trace of three ops, which all read one large input of twos.
struct LargeInput {
  LargeInput() {
    capture.ops.resize(3, capture.ops[0]);
    for (Op& op : capture.ops) op.snapshots.clear();
    capture.ops[0].snapshots = {counted_snapshot(input, 2, reads)};
  }
  [[nodiscard]] const Snapshot& snapshot() const { return capture.ops[0].snapshots[0]; }

  int reads = 0;
  View input = contiguous_view(0, DType::kFloat32, {kLargeCount});
  View first_element = contiguous_view(0, DType::kFloat32, {1});
  Capture capture = testing::small_capture(kLargeCount);
  Observer no_observer;
};

TEST_CASE_METHOD(LargeInput, "a replay that computes nothing reads no large input") {
  Interpreter(capture, {}, Depth::kDataMovementOnly, c10::kCPU, no_observer).run();
  CHECK(reads == 0);
}

TEST_CASE_METHOD(LargeInput, "a large input is read again only if it exceeds the budget") {
  Interpreter(capture, {.memory = 4 * kLargeBytes}, Depth::kKnown, c10::kCPU, no_observer).run();
  CHECK(reads == 1);
  Interpreter(capture, {.memory = 3 * kLargeBytes}, Depth::kKnown, c10::kCPU, no_observer).run();
  CHECK(reads == 1 + 3);
}

TEST_CASE_METHOD(LargeInput, "a write to a large input outlasts the op, whatever the budget") {
  Memory memory(capture, c10::kCPU, /*budget=*/0);
  memory.load(snapshot(), Certainty::kExact);
  if (GENERATE(false, true)) memory.tensor(input);
  const auto five = at::full({1}, 5.0F);
  SECTION("store") { memory.store(first_element, five); }
  SECTION("fill") { memory.fill(first_element, 5, Certainty::kExact); }
  SECTION("bind") { memory.bind(first_element, at::full({kLargeCount}, 5.0F).resize_({1})); }
  SECTION("snapshot") { memory.load(counted_snapshot(first_element, 5, reads), Certainty::kExact); }
  memory.release_after(0);
  CHECK(memory.tensor(input).sum().item<float>() == 2 * kLargeCount + 3);
}

TEST_CASE_METHOD(LargeInput, "what an op writes to a large input is kept, whatever the budget") {
  capture.operators[0] = {"aten::neg_", "", Effect::kCompute, {{"self", Access::kReadWrite}}};
  for (Op& op : capture.ops) op.results = {{input}};
  Interpreter interpreter(capture, {.memory = 4}, Depth::kKnown, c10::kCPU, no_observer);
  interpreter.load(0);
  interpreter.execute(0);
  interpreter.release(0);
  CHECK(interpreter.memory().tensor(input).max().item<float>() == -2);
  CHECK(reads == 1);
}

TEST_CASE_METHOD(LargeInput, "an input that can no longer be read is not an error of the op") {
  capture.ops[0].snapshots[0].bytes =
      Blob(kLargeBytes, [](auto... /*place*/) { throw BlobLost("the job has ended"); });
  Interpreter interpreter(capture, {}, Depth::kKnown, c10::kCPU, no_observer);
  CHECK_THROWS_AS(interpreter.run(), BlobLost);
  CHECK_THROWS_AS(interpreter.memory().tensor(input), BlobLost);
}

}  // namespace
}  // namespace torchrepro::replayer
