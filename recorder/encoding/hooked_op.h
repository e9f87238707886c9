#pragma once

#include <c10/util/SmallVector.h>

#include <optional>

#include "formats/trace.h"
#include "pytorch/ops/collectives.h"
#include "pytorch/ops/losses.h"

namespace c10 {
class OperatorHandle;
}

namespace torchrepro::recorder {

// The ids of the entries in a trace that are not PyTorch's ops.
enum OwnOpId : uint8_t { kNanCheckId = 1, kKernelLaunchId, kLastOwnOp = kKernelLaunchId };

struct HookedParameter {
  Access access = Access::kRead;
  bool is_saved = false;
  bool is_random_switch = false;  // At zero or false, the op draws nothing.
};

// What the recorder needs to know about an operator, worked out once, when it is tapped. It does
// not change afterwards, so any thread may read it. What each call reads comes first, so that it
// takes few cache lines.
struct HookedOp {
  uint32_t id = 0;
  uint32_t result_count = 0;
  Effect effect = Effect::kCompute;
  bool has_checks = false;
  bool has_writes = false;
  bool resizes = false;
  bool precedes_numpy = false;
  bool may_draw = false;
  bool takes_device = false;
  bool may_multiply_matrices = true;
  std::optional<uint8_t> copied;  // The parameter of which the result is a whole copy.
  std::optional<uint8_t> non_blocking;
  c10::SmallVector<HookedParameter, 8> parameters;
  ops::LossOp loss;
  const ops::CollectiveOp* collective = nullptr;
  Operator description;
};

// Gives the op a new id. Not thread-safe.
HookedOp describe_hooked(const c10::OperatorHandle& handle);

// For an entry of our own. `is_saved` is the parameter that counts as a checked operand.
HookedOp describe_own(OwnOpId id, Operator description, std::optional<size_t> is_saved = {});

}  // namespace torchrepro::recorder
