#pragma once

#include <span>

#include "pytorch/ops/graph_calls.h"

// Inductor's graphs hold ops that only Inductor has, and hold some of the user's ops only in
// pieces. This says which ordinary ops stand for them in a trace. The collector calls it.
namespace torchrepro::ops {

// What a form may ask about the graph so far.
struct GraphContext {
  // A contiguous tensor in a new storage, on the device of `beside`.
  std::function<View(const View& beside, DType dtype, const Shape& sizes)> make_tensor;
  // The call that made this tensor's storage, or null.
  std::function<const GraphCall*(const Value& tensor)> maker_of;
  std::function<Device(const View&)> device_of;
  // The Python functions that the call's source line calls.
  std::function<std::vector<std::string>()> calls_on_line;
};

// The calls that take this one's place. Most calls stand for themselves.
std::vector<GraphCall> ordinary_calls(const GraphCall& call, const GraphContext& context);

// Copies one tensor into another.
GraphCall copy_call(const View& to, const View& from);

}  // namespace torchrepro::ops
