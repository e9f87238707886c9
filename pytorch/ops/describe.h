#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "formats/trace.h"

// Classifies libtorch's ops for the recorder, in the job's process. The tap calls `describe` once
// for each op, and the result is stored in the capture.
namespace torchrepro::ops {

// What an op does to each argument: its schema, corrected where that omits a write or implies a
// read that does not happen.
Operator describe(const c10::OperatorHandle& op);

// The value that a schema gives an argument which is left out. None if it gives no plain one.
Value default_of(const c10::Argument& declared);

// Whether the op draws random numbers, unless one of its switches is zero or false.
bool may_draw_random(const c10::OperatorHandle& op);
bool is_random_switch(std::string_view parameter);

// Whether the op draws random numbers when it is given these arguments.
bool draws_random(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

}  // namespace torchrepro::ops
