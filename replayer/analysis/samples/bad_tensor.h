#pragma once

#include "replayer/analysis/outcome.h"
#include "replayer/engine/interpreter.h"

// Gives a bad checked operand and a NaN one common form, from which the search for the failure's
// origin starts. origin.cpp and row_replacement.cpp use it.
namespace torchrepro::analysis {

// Describes the tensor that holds the bad elements of a failure.
struct BadTensor {
  size_t op;
  bool is_output;  // True if the op writes the tensor, and false if the op reads it.
  View view;
  Shape position;            // The position of the first bad element.
  bool has_one_bad_element;  // True if the tensor has only one bad element.
  std::function<at::Tensor(const at::Tensor& values)> bad_elements_in;
};

// Returns nullopt if no single element is to blame for the failure.
std::optional<BadTensor> bad_tensor_of(const Capture& capture, const Failed& failure);

// Replays the ops that lead to the tensor, and leaves the tensor in the interpreter's memory. Call
// it in a child process.
void replay_to(const BadTensor& bad, replayer::Interpreter& interpreter);

}  // namespace torchrepro::analysis
