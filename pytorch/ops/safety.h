#pragma once

#include <ATen/core/function_schema.h>

// Decides which of PyTorch's ops an untrusted capture may run. The replayer and the script writer
// check this first, and run or export no other op of PyTorch, whatever the capture says about it.
namespace torchrepro::ops {

// Returns true if the schema shows that the op only computes with tensors. The op must belong to
// ATen, take and return only tensors and simple values, name no file, and take or return at least
// one tensor.
bool is_arithmetic(const c10::FunctionSchema& schema);

}  // namespace torchrepro::ops
