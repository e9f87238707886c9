#pragma once

#include <ATen/core/function_schema.h>

namespace torchrepro::ops {

// Whether an op does nothing but compute with tensors, as far as its schema can show: it is one of
// ATen's, takes and gives only tensors and plain values, names no file, and has a tensor to work
// on. The replayer and the exporters check this first, and run or export no other op of PyTorch's,
// whatever a capture says of it.
bool is_arithmetic(const c10::FunctionSchema& schema);

}  // namespace torchrepro::ops
