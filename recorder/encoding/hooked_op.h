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

// The operator ids of the trace entries that are not PyTorch ops.
enum OwnOpId : uint8_t { kNanCheckId = 1, kKernelLaunchId, kLastOwnOp = kKernelLaunchId };

struct HookedParameter {
  Access access = Access::kRead;
  bool is_saved = false;  // The parameter is a checked operand, which is saved before the op runs.
  // The op draws no random numbers if this argument is zero or false.
  bool is_random_switch = false;
  bool is_weight = false;  // The parameter is named `weight`.
};

// What the recorder needs to know about an operator. It is worked out once, when the op is hooked,
// and never changes, so any thread may read it. The members that every call reads come first, so
// that they take few cache lines.
struct HookedOp {
  uint32_t id = 0;
  uint32_t result_count = 0;
  Effect effect = Effect::kCompute;
  bool is_plain_view = false;  // The op is a view, and needs nothing but a record.
  bool has_checks = false;
  bool has_writes = false;
  bool resizes = false;
  bool precedes_numpy = false;
  bool may_draw = false;  // The op may draw random numbers.
  bool takes_device = false;
  bool may_multiply_matrices = true;
  bool may_use_cuda_switches = true;    // See ops::current_cuda_switches.
  std::optional<uint8_t> copied;        // The parameter that the op copies whole into its result.
  std::optional<uint8_t> non_blocking;  // The index of the parameter `non_blocking`.
  c10::SmallVector<HookedParameter, 8> parameters;
  ops::LossOp loss;
  const ops::CollectiveOp* collective = nullptr;
  Operator description;
};

// Describes a PyTorch op, and gives the op a new id. Not thread-safe.
HookedOp describe_hooked(const c10::OperatorHandle& handle);

// Describes one of torchrepro's own trace entries. `is_saved` is the index of the parameter that is
// saved as a checked operand.
HookedOp describe_own(OwnOpId id, Operator description, std::optional<size_t> is_saved = {});

}  // namespace torchrepro::recorder
