#pragma once

#include <functional>

#include "formats/trace.h"

// Turns the calls in an Inductor graph into the ops of a trace. The collector calls these functions
// when it writes a capture. They compute no values: only view ops are run, on the meta device.
namespace torchrepro::ops {

// One call, as the graph's text has it.
struct GraphCall {
  std::string op;  // The name, with the overload if there is one: "aten::add.Tensor".
  std::vector<Value> positional;
  std::map<std::string, Value> keywords;
  std::vector<Value> results;  // The result tensors, in order. An unused result is None.
};

// A call with one argument for each of its operator's parameters.
struct BoundCall {
  Operator op;
  std::vector<Value> arguments;
  std::vector<Value> results;  // The results in the layout of Op::results.
  // GraphCall::results, completed with the views that the op returns and the arguments that it
  // writes in place.
  std::vector<Value> tensors;
  bool random = false;
};

// Matches a call to its schema in the installed torch. Returns nullopt unless the op
// `is_arithmetic` and all its arguments are known.
std::optional<BoundCall> bind_call(const GraphCall& call);

// Returns true if a call that `bind_call` rejected may write to its arguments.
bool may_write_arguments(const GraphCall& call);

}  // namespace torchrepro::ops
