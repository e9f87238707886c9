#include "formats/sample_messages.h"

#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro::testing {
namespace {

SampleRequest after_transfer(const Capture& capture, const BatchDefect& defect) {
  return read_sample_request(read_whole(write_sample_request(capture, defect).get()));
}

TEST_CASE("a sample request carries its defect, and the whole ops up to the defect") {
  Capture capture = small_capture();
  capture.ops[0].step = 7;
  capture.ops.resize(3, Op(capture.ops[0]));
  capture.loaders.resize(1);
  capture.findings = {.op = 2, .loader = 1};
  const auto [defect, trace] = after_transfer(capture, {.op = 1, .position = {4, 2}, .batch = 9});
  CHECK(std::tie(defect.op, defect.position, defect.batch) == std::tuple(1U, Shape{4, 2}, 9));
  REQUIRE(trace.ops.size() == 2);
  CHECK(trace.ops[1].step == 7);
  CHECK(trace.ops[1].arguments == capture.ops[1].arguments);
  CHECK(trace.ops[1].snapshots.at(0).bytes.read_all() ==
        capture.ops[1].snapshots[0].bytes.read_all());
}

TEST_CASE("a sample request leaves out weights and large tensors") {
  Capture with_weight = small_capture();
  with_weight.storages[0].weight = true;
  for (const Capture& capture : {with_weight, small_capture(1 << 19)})
    CHECK(after_transfer(capture, {}).trace.ops.at(0).snapshots.empty());
}

TEST_CASE("a sample request is not held to the default limits of a capture") {
  Capture capture = small_capture();
  const Shape sizes(Limits().rank + 1, 1);
  capture.ops[0].results = {{contiguous_view(1, DType::kFloat32, sizes)}};
  CHECK(after_transfer(capture, {}).trace.ops.at(0).results == capture.ops[0].results);
}

}  // namespace
}  // namespace torchrepro::testing
