#pragma once

#include <optional>
#include <vector>

#include "formats/trace.h"
#include "ops/collectives.h"
#include "ops/losses.h"

namespace torchrepro::recorder {

// The ids of the entries in a trace that are not PyTorch's ops.
enum OwnOpId : uint8_t { kAlarmId = 1, kRegionId, kLastOwnOp = kRegionId };

// What the recorder needs to know about an operator, worked out once, when it is tapped. It does
// not change afterwards, so any thread may read it.
struct TappedOp {
  uint32_t id = 0;
  Operator description;
  size_t result_count = 0;
  std::vector<bool> witnessed;  // For each parameter.
  bool has_checks = false;
  bool has_writes = false;
  bool resizes = false;
  bool precedes_numpy = false;
  bool may_draw = false;
  std::optional<size_t> copied;  // The parameter of which the result is a whole copy.
  std::optional<size_t> non_blocking;
  const ops::CollectiveOp* collective = nullptr;
  ops::LossOp loss;
};

}  // namespace torchrepro::recorder
