#pragma once

#include "replayer/analysis/serialization.h"
#include "replayer/analysis/verify/findings.h"

// Lets a child answer with the values of findings.h.
namespace torchrepro {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OutputId, op, in_argument, slot, item)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Difference, output, position, found, expected, error, allowed,
                                   count, elements)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Verification, wrong, near_misses, checked, unjudged, doubt,
                                   device_type)

// A child has run kernels on a stranger's values, so what it answers is checked like a file.
inline void require_ops_of(const Capture& capture, const Verification& found) {
  std::vector<size_t> ops;
  if (found.wrong) ops.push_back(found.wrong->output.op);
  if (found.doubt && found.doubt->op) ops.push_back(*found.doubt->op);
  for (const auto& miss : found.near_misses) ops.push_back(miss.output.op);
  require_ops_of(capture, ops);
}

}  // namespace torchrepro
