// The simulator's CPU fallbacks: arithmetic for ops that have no CPU kernel, or whose CPU kernel
// keeps other state for the backward pass. arithmetic.cpp calls them.
//
// A fallback gives values only. Shapes, dtypes and strides come from torch's CUDA code, and a
// result that a fallback leaves out is not written.
#pragma once

#include <ATen/core/function_schema.h>

#include "host.h"

namespace simcuda {

struct Call {
  const c10::FunctionSchema& schema;
  const Stack& values;

  // Both operators look up an argument by name, and return None, or an undefined tensor, if the op
  // has no such argument.
  c10::IValue operator[](std::string_view name) const;
  Tensor operator()(std::string_view name) const;
};

using Fallback = Stack (*)(const Call&);

// Returns null if the op has no fallback.
Fallback find_fallback(const c10::OperatorName& name);

}  // namespace simcuda
