#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "recorder/encoding/frames.h"

// Enters a composite op in the trace when the op rejects its arguments. A composite op has no
// dispatcher hook, and it checks its arguments before it calls any hooked op. The Python extension
// lists these ops to wrap their bindings, and reports each error on the thread that called the op.
namespace torchrepro::recorder {

// Returns the names, without their namespace, of the ATen ops that have a composite overload.
std::vector<std::string> composite_op_names();

// Returns the composite overloads of the op with this name.
std::vector<c10::OperatorHandle> composite_overloads(const std::string& name);

// Records that the op raised this error. `stack` is the op's call stack, the outermost line first,
// if that is not the present stack. Does nothing if the error is not an argument error, or if a
// tensor is not strided.
void note_argument_error(const c10::OperatorHandle& op, std::vector<c10::IValue> arguments,
                         const std::string& message,
                         const std::vector<SourceLine>* stack = nullptr);

}  // namespace torchrepro::recorder
