#include "replayer/engine/interpreter.h"

#include "base/assertion.h"
#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro::replayer {
namespace {

TEST_CASE("driving the interpreter out of order is an internal error") {
  Capture capture = testing::small_capture();
  capture.ops.push_back(capture.ops[0]);
  Observer no_observer;
  Interpreter interpreter(capture, {}, Depth::kKnown, c10::kCPU, no_observer);
  CHECK_THROWS_AS(interpreter.execute(0), InternalError);
  CHECK_THROWS_AS(interpreter.load(1), InternalError);
  interpreter.load(0);
  CHECK_THROWS_AS(interpreter.load(0), InternalError);
  CHECK_THROWS_AS(interpreter.release(1), InternalError);
  interpreter.release(0);
  CHECK_THROWS_AS(interpreter.execute(0), InternalError);
  interpreter.load(1);
  CHECK_THROWS_AS(interpreter.load(2), InternalError);
}

TEST_CASE("a replay's memory gives no tensor that reaches beyond its storage") {
  const Capture capture = testing::small_capture(6);
  Memory memory(capture, c10::kCPU);
  CHECK(memory.tensor(contiguous_view(0, DType::kFloat32, {6})).numel() == 6);
  CHECK_THROWS_AS(memory.tensor(contiguous_view(0, DType::kFloat32, {7})), InternalError);
  CHECK_THROWS_AS(memory.tensor(contiguous_view(9, DType::kFloat32, {1})), InternalError);
}

}  // namespace
}  // namespace torchrepro::replayer
