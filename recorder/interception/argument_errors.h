#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "recorder/encoding/frames.h"

// Enters a composite op in the trace when it refuses its arguments. Such an op has no tap, and its
// own checks come before any op that has one. The Python extension calls these on the job's thread,
// and only after an error.
namespace torchrepro::recorder {

// The names, without their namespace, of the ATen ops of which some overload is composite.
std::vector<std::string> composite_op_names();

// The composite overloads of one of those.
std::vector<c10::OperatorHandle> composite_overloads(const std::string& name);

// `stack` is where it was called, the outermost line first, if that is not the present stack. Does
// nothing for an error that is not about the arguments, or for tensors that have no plain memory.
void note_argument_error(const c10::OperatorHandle& op, std::vector<c10::IValue> arguments,
                         const std::string& message,
                         const std::vector<SourceLine>* stack = nullptr);

}  // namespace torchrepro::recorder
