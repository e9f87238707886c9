#include "pytorch/ops/collectives.h"

#include <algorithm>

namespace torchrepro::ops {
namespace {

// Each row gives a collective's op, its Python name, and two of its parameters: see CollectiveOp.
constexpr CollectiveOp kCollectives[] = {
    {"c10d::allreduce_", "all_reduce", "tensors", "tensors"},
    {"c10d::allreduce_coalesced_", "all_reduce_coalesced", "tensors", "tensors"},
    {"c10d::broadcast_", "broadcast", "tensors", "tensors"},
    {"c10d::reduce_", "reduce", "tensors", "tensors"},
    {"c10d::allgather_", "all_gather", "input_tensors", "output_tensors"},
    {"c10d::_allgather_base_", "all_gather_into_tensor", "input_tensor", "input_tensor"},
    {"c10d::allgather_coalesced_", "all_gather_coalesced", "input_list", "output_lists"},
    {"c10d::allgather_into_tensor_coalesced_", "all_gather_into_tensor", "inputs", "inputs"},
    {"c10d::gather_", "gather", "input_tensors", "input_tensors"},
    {"c10d::scatter_", "scatter", "output_tensors", "output_tensors"},
    {"c10d::reduce_scatter_", "reduce_scatter", "input_tensors", "input_tensors"},
    {"c10d::_reduce_scatter_base_", "reduce_scatter_tensor", "input_tensor", "input_tensor"},
    {"c10d::reduce_scatter_tensor_coalesced_", "reduce_scatter_tensor", "inputs", "inputs"},
    {"c10d::alltoall_", "all_to_all", "input_tensors"},
    {"c10d::alltoall_base_", "all_to_all_single", "input"},
    {"c10d::barrier", "barrier"},
    {"c10d::monitored_barrier_", "monitored_barrier"},
};

}  // namespace

const CollectiveOp* collective_named(std::string_view op) {
  const auto* found = std::ranges::find(kCollectives, op, &CollectiveOp::op);
  return found != std::end(kCollectives) ? found : nullptr;
}

}  // namespace torchrepro::ops
