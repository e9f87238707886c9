#include "replayer/analysis/verify/findings.h"

#include <algorithm>

#include "pytorch/ops/names.h"

namespace torchrepro {

void Verification::note_near_miss(const Difference& difference) {
  constexpr size_t kMostKept = 5;
  if (difference.share_of_allowed() < kNearMiss) return;
  near_misses.push_back(difference);
  std::ranges::stable_sort(near_misses, std::greater<>(), &Difference::share_of_allowed);
  if (near_misses.size() > kMostKept) near_misses.pop_back();
}

void keep_closer(Comparison& closest, Comparison other) {
  const auto* so_far = std::get_if<Difference>(&closest);
  const auto* next = std::get_if<Difference>(&other);
  if (next != nullptr &&
      (so_far == nullptr || next->share_of_allowed() > so_far->share_of_allowed()))
    closest = std::move(other);
}

std::string wrong_value_message(const Capture& capture, const Difference& wrong) {
  const Operator& op = operator_of(capture, capture.ops.at(wrong.output.op));
  return std::string(ops::short_name(op.name)) + " returns wrong values";
}

}  // namespace torchrepro
