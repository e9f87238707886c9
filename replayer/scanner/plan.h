#pragma once

#include <ATen/core/Tensor.h>

#include "formats/sample_messages.h"

// Reduces a trace to the ops that lead from a batch to its defect, as a graph of tensors that
// BatchCheck can run on another batch. Weights are left out, so a tensor that depends on them has a
// shape and a dtype but no values. `scan` and python/samples/ build plans. Building a plan runs no
// recorded op.
namespace torchrepro::scanner {

// Describes one tensor of the graph: a field of the batch, the result of a plan op, or a constant.
struct Node {
  View view;  // The tensor's layout in the recorded batch.
  std::string field;
  // Indexes Plan::ops.
  std::optional<size_t> made_by;
  at::Tensor constant;  // Lies on the meta device if its values are unknown.
  bool has_values = false;
  bool from_batch = false;
};

// Describes an integer argument that the program derived from a tensor, as in
// `arange(ids.size(1))`. The argument is derived again for each new batch.
struct TakenSize {
  size_t argument = 0;
  std::optional<size_t> item;  // The index within the argument, if the argument is a list.
  size_t node = 0;
  // The argument is the product of the node's sizes from `first_dim` up to `end_dim`. If `end_dim`
  // is 0, the argument is the node's single value.
  int64_t first_dim = 0;
  int64_t end_dim = 0;
};

struct PlanOp {
  size_t op = 0;
  std::vector<size_t> inputs;   // The node of each tensor among the arguments, in order.
  std::vector<size_t> results;  // The node of each tensor among the results, in order.
  std::vector<TakenSize> sizes;
  std::vector<size_t> after;  // The plan ops that have written to this op's inputs in place.
  bool has_values = false;
};

struct Plan {
  std::vector<Node> nodes;
  // Holds every op that was considered. The last is the op that shows the defect.
  std::vector<PlanOp> ops;
  std::vector<size_t> order;  // Indexes the plan ops that must run before the check, in order.
  size_t checked = 0;         // For a defect of values, the node that holds the values.
  // Set if that node is not the bad tensor itself, but the divisor or the labels behind it.
  BatchDefect::Sign sign = BatchDefect::Sign::kNone;
  // Gives the limit for an index into a tensor whose size varies with the batch, such as the node
  // features that a graph's edges index.
  std::optional<TakenSize> limit;

  bool reads_batch = false;      // If false, only the batch's sizes lead to the defect.
  bool writes_in_place = false;  // Some plan op may modify its inputs.
  // Some size argument equals the number of rows, perhaps by chance, so only full batches can be
  // checked.
  bool needs_all_rows = false;
};

// Returns nullopt if the defect does not depend on the batch, or if it is a defect of values that
// also depend on weights and have no sign in the batch.
std::optional<Plan> make_plan(const Capture& trace, const BatchDefect& defect);

// Returns a tensor with the view's layout on the meta device, which holds no values.
at::Tensor meta_tensor(const View& view);

}  // namespace torchrepro::scanner
