#pragma once

#include "replayer/analysis/serialization.h"
#include "replayer/analysis/verify/findings.h"

// Serializes the values of findings.h, so that a child process can return them and its parent can
// validate them.
namespace torchrepro {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutputId, op, in_argument, slot, item)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Difference, output, position, found, expected, error, allowed,
                                   count, elements)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Verification, wrong, near_misses, checked, checked_on_device,
                                   sampled, skip_counts, inconclusive, device_type)

// Throws InputError unless each op index in the child's result names an op of the capture.
inline void require_ops_of(const Capture& capture, const Verification& found) {
  std::vector<size_t> ops;
  if (found.wrong) ops.push_back(found.wrong->output.op);
  if (found.inconclusive && found.inconclusive->op) ops.push_back(*found.inconclusive->op);
  for (const auto& miss : found.near_misses) ops.push_back(miss.output.op);
  require_ops_of(capture, ops);
}

}  // namespace torchrepro
