#include "replayer/analysis/verify/findings.h"

#include <algorithm>

#include "pytorch/ops/names.h"

namespace torchrepro {

void Verification::note_near_miss(const Difference& difference) {
  constexpr size_t kMostKept = 5;
  constexpr double kNear = 0.25;
  const auto closeness = [](const Difference& one) { return one.error / one.allowed; };
  if (difference.allowed <= 0 || closeness(difference) < kNear) return;
  near_misses.push_back(difference);
  std::ranges::stable_sort(near_misses, std::greater<>(), closeness);
  if (near_misses.size() > kMostKept) near_misses.pop_back();
}

std::string wrong_value_message(const Capture& capture, const Difference& wrong) {
  const Operator& op = operator_of(capture, capture.ops.at(wrong.output.op));
  return std::string(ops::short_name(op.name)) + " returns wrong values";
}

}  // namespace torchrepro
