#pragma once

#include <span>

#include "pytorch/ops/graph_calls.h"

// Undoes Inductor's decompositions. An Inductor graph holds ops that only Inductor has, and holds
// some of the user's ops only in pieces. A recomposition replaces such a call by ordinary ATen ops,
// which a replay can run. The collector calls this when it writes a capture.
namespace torchrepro::ops {

// What a recomposition may ask about the calls that came before.
struct GraphContext {
  // Makes a contiguous tensor in a new storage, on the device of `beside`.
  std::function<View(const View& beside, DType dtype, const Shape& sizes)> make_tensor;
  // Returns the call that produced this tensor's storage, or null.
  std::function<const GraphCall*(const Value& tensor)> producer_of;
  std::function<Device(const View&)> device_of;
  // Returns the names of the Python functions that the call's source line calls.
  std::function<std::vector<std::string>()> calls_on_line;
};

// Returns the calls that replace `call` in the trace. Most calls are returned unchanged.
std::vector<GraphCall> recompose(const GraphCall& call, const GraphContext& context);

// Returns a call that copies one tensor into another.
GraphCall copy_call(const View& to, const View& from);

}  // namespace torchrepro::ops
