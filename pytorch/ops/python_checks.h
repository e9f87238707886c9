#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include "formats/trace.h"

// Repeats the argument checks that torch.nn makes in Python before it calls an op, with the same
// messages. A replay needs them because it has no Python. The checks read shapes and dtypes, but no
// element.
namespace torchrepro::ops {

// Returns the message of the error that torch.nn raises for these arguments, if it raises one.
std::optional<std::string> python_argument_error(const c10::FunctionSchema& schema,
                                                 const torch::jit::Stack& arguments);

// Throws the message of `python_argument_error`, if there is one, as a std::runtime_error.
void check_as_python_does(const c10::FunctionSchema& schema, const torch::jit::Stack& arguments);

// The torch.nn module that calls a recurrent op, with its constructor's arguments.
struct RecurrentModule {
  std::string_view name;  // The class's name, such as "LSTM".
  std::string_view nonlinearity;
  int64_t input_size = 0;
  int64_t hidden_size = 0;
  int64_t proj_size = 0;
};

// Infers the module from the shapes of the op's first two weights. Returns nullopt if no module has
// such weights.
std::optional<RecurrentModule> recurrent_module(std::string_view op, const Shape& input_weight,
                                                const Shape& hidden_weight);

}  // namespace torchrepro::ops
