#pragma once

#include <functional>

#include "formats/trace.h"

// Turns the calls in a graph that Inductor compiled into ops as a trace holds them. The collector
// calls these. They run no kernel.
namespace torchrepro::ops {

struct GraphCall {
  std::string op;  // With any overload: "aten::add.Tensor".
  std::vector<Value> positional;
  std::map<std::string, Value> keywords;
  std::vector<Value> results;  // Its tensors in order. One that the graph does not use is None.
};

// A call with one argument for each of its operator's parameters.
struct BoundCall {
  Operator op;
  std::vector<Value> arguments;
  std::vector<Value> results;  // As a trace has them.
  std::vector<Value>
      tensors;  // As GraphCall::results, with the views and what is written in place.
  bool random = false;
};

// Nothing unless it is one of this torch's arithmetic ops, and all its arguments are known.
std::optional<BoundCall> bind_call(const GraphCall& call);

// Whether a call that cannot be bound may write to its arguments.
bool may_write_arguments(const GraphCall& call);

}  // namespace torchrepro::ops
