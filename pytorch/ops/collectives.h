#pragma once

#include <string_view>

// The constant table of collectives: the ops that every rank of a process group must call, in the
// same order. All of torch's ways to communicate end in these. The recorder counts their calls.
namespace torchrepro::ops {

// The parameter of each that holds the process group.
constexpr std::string_view kGroupParameter = "process_group";

struct CollectiveOp {
  std::string_view op;
  std::string_view name;     // As torch.distributed has it.
  std::string_view brought;  // The parameter with this rank's own tensors, if it brings any.
  std::string_view agreed;   // The one whose count of elements is the same on all ranks, if any.
};

// Null for any other op, and for a message between two ranks.
const CollectiveOp* collective_named(std::string_view op);

}  // namespace torchrepro::ops
