#pragma once

#include "replayer/analysis/outcome.h"
#include "replayer/engine/interpreter.h"

// The starting point of the search for a failure's origin, whether that failure is a bad operand or
// a NaN. For origin.cpp and row_replacement.cpp.
namespace torchrepro::analysis {

// The tensor that holds the bad elements of a failure.
struct BadTensor {
  size_t op;
  bool is_output;  // Else the op reads it.
  View view;
  Shape position;  // Of the first bad element.
  bool alone;      // Whether there is no other.
  std::function<at::Tensor(const at::Tensor& values)> bad_elements_in;
};

// Nothing if no one element is to blame.
std::optional<BadTensor> bad_tensor_of(const Capture& capture, const Failed& failure);

// Replays what leads to the tensor, and leaves it in the interpreter's memory.
void replay_to(const BadTensor& bad, replayer::Interpreter& interpreter);

}  // namespace torchrepro::analysis
