#pragma once

#include <ATen/core/Tensor.h>

#include "formats/sample_messages.h"

// Cuts a trace down to the ops that lead from a batch to its fault, as a graph of tensors, so that
// they can run on another batch. Weights are left out: what depends on them has a shape and a
// dtype, and no values. Building a plan runs no recorded op.
namespace torchrepro::scanner {

// One tensor of the graph: a field of the batch, the result of a step, or a constant.
struct Node {
  View view;  // As it was recorded.
  std::string field;
  std::optional<size_t> made_by;
  at::Tensor constant;  // On the meta device if its values are not known.
  bool has_values = false;
  bool from_batch = false;
};

// An integer argument that the program took from a tensor, as in `arange(ids.size(1))`.
struct TakenSize {
  size_t argument = 0;
  std::optional<size_t> item;  // If the argument is a list.
  size_t node = 0;
  // The product of these dimensions. With none, the tensor's one value.
  int64_t first_dim = 0;
  int64_t end_dim = 0;
};

struct PlanOp {
  size_t op = 0;
  std::vector<size_t> inputs;   // A node for each tensor among the arguments, in order.
  std::vector<size_t> results;  // The same for the results.
  std::vector<TakenSize> sizes;
  std::vector<size_t> after;  // The steps that have written to its inputs in place.
  bool has_values = false;
};

struct Plan {
  std::vector<Node> nodes;
  std::vector<PlanOp> steps;  // Of all the ops that were considered; the last is the fault's.
  std::vector<size_t> order;  // Those that must run before the check.
  size_t checked = 0;         // For a fault of values, the node that holds them.
  // For an index into a tensor that grows with the batch, as a graph's edges are.
  std::optional<TakenSize> limit;

  bool reads_batch = false;      // Else only the batch's sizes lead to the fault.
  bool writes_in_place = false;  // Some step does.
  bool needs_all_rows = false;   // Some size may be the number of rows, or only equal it by chance.
};

// Nothing if the batch does not lead to the fault, or if its values do so only through weights.
std::optional<Plan> make_plan(const Capture& trace, const BatchDefect& fault);

// Without values.
at::Tensor meta_tensor(const View& view);

}  // namespace torchrepro::scanner
