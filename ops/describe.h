#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "formats/trace.h"

namespace torchrepro::ops {

// What an op does to each argument: its schema, corrected where that says too little or too much.
Operator describe(const c10::OperatorHandle& op);

// Whether the op draws random numbers when it is given these arguments.
bool draws_random(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

}  // namespace torchrepro::ops
