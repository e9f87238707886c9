#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "formats/trace.h"

// Classifies libtorch's ops from their schemas. The recorder's dispatcher hook calls `describe`
// once for each op, in the job's process, and the result is stored in the capture. These functions
// keep no state, so any thread may call them.
namespace torchrepro::ops {

// Returns what the op does to each argument. This follows the schema, except where the schema omits
// a write or implies a read that does not happen.
Operator describe(const c10::OperatorHandle& op);

// Returns the argument's default value. Returns None unless the default is a boolean, a number, a
// string or a list.
Value default_of(const c10::Argument& declared);

// Returns true if the op draws random numbers for at least some arguments.
bool may_draw_random(const c10::OperatorHandle& op);

// Returns true for a parameter, such as `dropout_p`, that turns randomness off at zero or false.
bool is_random_switch(std::string_view parameter);

// Returns true if the op draws random numbers when it is given these arguments.
bool draws_random(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

}  // namespace torchrepro::ops
