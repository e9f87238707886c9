// Checks which op is named from the marks of a dead device, and when none is.

#include "base/error.h"
#include "replayer/analysis/faults/locate.h"
#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro {
namespace {

// Returns a capture of three ops on a GPU, which stopped inside the second op.
Capture stopped_with(const std::string& error) {
  Capture capture = testing::small_capture();
  capture.ops.resize(3, capture.ops[0]);
  for (Storage& storage : capture.storages) storage.device = {"cuda", 0};
  capture.facts[std::string(facts::kDeviceError)] = error;
  capture.device_stop = {.ops = {1}, .last_completed = 0, .first_not_run = 2, .inside_op = 1};
  return testing::from_bytes(testing::to_bytes(capture));
}

constexpr const char* kIllegalAddress = "CUDA error: an illegal memory access was encountered";

Replay overruled(const Capture& capture, size_t op_with_bad_label) {
  Replay replay{Failed{.op = op_with_bad_label, .bad_element = BadElement{}}};
  overrule_by_recording(capture, replay);
  return replay;
}

TEST_CASE("the op between two marks is named only for an error that a kernel causes") {
  CHECK(recorded_fault(stopped_with(kIllegalAddress)).value().op == 1);
  CHECK(!recorded_fault(stopped_with("CUDA error: uncorrectable ECC error encountered")));
}

TEST_CASE("a bad label explains a fault only in an op that may have been running") {
  Capture capture = stopped_with(kIllegalAddress);
  CHECK(overruled(capture, 1).failure()->bad_element);
  CHECK(overruled(capture, 2).failure()->op == 1);
  CHECK(overruled(capture, 2).is_from_recording);
  capture.device_stop->inside_op.reset();
  CHECK(overruled(capture, 2).inconclusive()->reason == Inconclusive::Reason::kNeverReached);
}

TEST_CASE("only a leading size beyond the limit counts as too large for a grid") {
  const auto [sizes, expected] = GENERATE(table<Shape, int64_t>(
      {{{65536, 2}, 65536}, {{65535, 2}, 0}, {{2, 65536}, 0}, {{300, 300, 2}, 90000}}));
  Capture capture = testing::small_capture();
  capture.ops[0].arguments = {{contiguous_view(0, DType::kFloat32, sizes)}};
  CHECK(find_oversized_grid(capture, capture.ops[0]).value_or(OversizedGrid()).size == expected);
}

TEST_CASE("a stop that names an op outside the trace is rejected") {
  Capture capture = stopped_with(kIllegalAddress);
  capture.device_stop->inside_op = 3;
  CHECK_THROWS_AS(testing::from_bytes(testing::to_bytes(capture)), InputError);
}

}  // namespace
}  // namespace torchrepro
