#pragma once

#include "minimizer/reducer.h"

// Removes the job's private data from a shrunk case, for minimize.cpp. The shared case is built
// from a list of allowed fields, so a field that is added to Capture stays private by default.
namespace torchrepro::minimizer {

// Replaces the text arguments that PyTorch does not define, and drops the ops that a script cannot
// call. It then replays the case, so that the failure's message quotes no private text either.
// Returns false if the case then does not fail in the same way.
bool remove_private_arguments(Reducer& reducer);

// Returns the message to share for a failure that the case showed after `remove_private_arguments`.
// A custom op's error text may be private, and is left out.
std::string shareable_message(const Capture& shrunk, const Failed& failure);

// Returns a capture with only the case's ops, their tensors, and facts about the machine and its
// versions. From the job's error it keeps the exception's class if Python or torch defines it, and
// the text only if that is `message` or a known error of a CUDA library.
Capture shareable_case(const Capture& shrunk, const std::string& message);

}  // namespace torchrepro::minimizer
