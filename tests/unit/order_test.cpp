#include "minimizer/order.h"

#include "replayer/python_runner/snapshot_values.h"
#include "tests/unit/captures.h"
#include "tests/unit/catch.h"

namespace torchrepro::minimizer {
namespace {

using testing::small_capture;

TEST_CASE("cases are ordered by their ops, then their sizes, their layouts and their values") {
  Capture zeros = small_capture(2);
  zeros.ops[0].snapshots[0] = python_runner::filled(zeros.ops[0].snapshots[0].view, 0);
  Capture strided = zeros;
  strided.ops[0].arguments[0].as<View>()->strides = {3};
  Capture two_ops = small_capture(1);
  two_ops.ops.push_back(two_ops.ops[0]);
  const std::vector<Capture> rising = {small_capture(1), zeros,  small_capture(2), strided,
                                       small_capture(3), two_ops};
  for (size_t i = 0; i < rising.size(); ++i) {
    for (size_t j = 0; j < rising.size(); ++j) CHECK(is_smaller(rising[i], rising[j]) == (i < j));
  }
}

}  // namespace
}  // namespace torchrepro::minimizer
