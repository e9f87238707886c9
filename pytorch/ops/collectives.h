#pragma once

#include <string_view>

// The table of collectives: the ops that every rank of a process group must call, in the same
// order. Every torch.distributed API for a collective ends in one of these ops. The recorder counts
// their calls. The table is constant, so any thread may read it.
namespace torchrepro::ops {

// Every collective takes its process group in the parameter of this name.
constexpr std::string_view kGroupParameter = "process_group";

struct CollectiveOp {
  std::string_view op;
  std::string_view name;             // The function's name in torch.distributed.
  std::string_view input_parameter;  // The parameter that holds this rank's tensors, if any.
  std::string_view
      same_size_parameter;  // The parameter whose element count must be equal on all ranks, if any.
};

// Returns the op's row. Returns null for any other op, including a send or a receive.
const CollectiveOp* collective_named(std::string_view op);

}  // namespace torchrepro::ops
