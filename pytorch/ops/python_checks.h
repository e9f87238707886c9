#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include "formats/trace.h"

// torch.nn makes some checks in Python, before it calls an op. A replay has no Python, so they are
// made again here, with the same messages. They read no element.
namespace torchrepro::ops {

// The error that Python raises for these arguments, if any.
std::optional<std::string> python_argument_error(const c10::FunctionSchema& schema,
                                                 const torch::jit::Stack& arguments);

// Throws that error.
void check_as_python_does(const c10::FunctionSchema& schema, const torch::jit::Stack& arguments);

// The module that calls one of the ops for recurrent networks.
struct RecurrentModule {
  std::string_view name;  // In torch.nn.
  std::string_view nonlinearity;
  int64_t input_size = 0;
  int64_t hidden_size = 0;
  int64_t proj_size = 0;
};

// From the sizes of the op's first two weights. Nothing if no module has such weights.
std::optional<RecurrentModule> recurrent_module(std::string_view op, const Shape& input_weight,
                                                const Shape& hidden_weight);

}  // namespace torchrepro::ops
