// Checks that the findings in a capture survive the file, and that damaged findings are rejected.

#include "replayer/analysis/model_findings.h"

#include "base/error.h"
#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro {
namespace {

const Failed kFailureOfFirstOp{.op = 0, .bad_element = BadElement{}};

ModelFindings valid_findings() {
  return {.origin = {.kind = Origin::Kind::kComputed, .changed_by = {0}, .samples = Shape{21}}};
}

Capture capture_with(const ModelFindings& findings) {
  Capture capture = testing::small_capture();
  store_findings(capture, findings);
  return testing::from_bytes(testing::to_bytes(capture));
}

TEST_CASE("stored findings are given for their own failure only") {
  const Capture capture = capture_with(valid_findings());
  CHECK(stored_findings(capture, kFailureOfFirstOp).value().origin.samples == Shape{21});
  CHECK(!stored_findings(capture, {.op = 1, .bad_element = BadElement{}}));
  CHECK(!stored_findings(keep_ops(capture, {0}), kFailureOfFirstOp));
}

TEST_CASE("stored findings that do not fit the capture are rejected") {
  using Damage = void (*)(ModelFindings&);
  const Damage damage = GENERATE(values<Damage>({
      [](ModelFindings& one) { one.origin.changed_by = {1}; },
      [](ModelFindings& one) { one.origin.changed_by = {}; },
      [](ModelFindings& one) { one.origin.loader = 1; },
      [](ModelFindings& one) { one.origin.edit_frame = 99; },
      [](ModelFindings& one) { one.recomputation.result = Recomputation::Result::kDiverged; },
      [](ModelFindings& one) { one.first_nan = Failed{.op = 0}; },
      [](ModelFindings& one) { one = {.op = 1, .fault = KernelFault{}}; },
      [](ModelFindings& one) { one.fault = KernelFault{.values = {{.tensor = 1}}}; },
      [](ModelFindings& one) { one.fault = KernelFault{.access = StrayAccess{.tensor = 1}}; },
      [](ModelFindings& one) { one.fault = KernelFault{.suspect = SuspectElement{0, {6}}}; },
      [](ModelFindings& one) { one.fault = KernelFault{KernelFault::Evidence::kFreedMemory}; },
      [](ModelFindings& one) {
        one.first_nan = Failed{.op = 0, .non_finite = NonFinite{.position = {6}}};
      },
  }));
  ModelFindings findings = valid_findings();
  damage(findings);
  CHECK_THROWS_AS(stored_findings(capture_with(findings), kFailureOfFirstOp), InputError);
}

TEST_CASE("stored findings that are cut short are rejected") {
  Capture capture = capture_with(valid_findings());
  capture.model_findings.pop_back();
  CHECK_THROWS_AS(stored_findings(capture, kFailureOfFirstOp), InputError);
}

}  // namespace
}  // namespace torchrepro
