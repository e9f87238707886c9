#pragma once

#include "minimizer/reducer.h"

// Makes a shrunk case fit to share. Nothing of the job's capture is copied unless it is named here
// as PyTorch's or as a number, so a field that is added to the capture later stays private.
namespace torchrepro::minimizer {

// Replaces the job's words in the best case's text arguments, and drops the ops that a script does
// not call. It then replays the case, so that the failure's message holds none of those words
// either. Returns false if the case no longer fails as it did.
bool remove_private_arguments(Reducer& reducer);

// The message of a failure that the case has shown after `remove_private_arguments`. The text of a
// custom op's error is the job's own, and is left out.
std::string shareable_message(const Capture& shrunk, const Failed& failure);

// The ops, their tensors and the versions. Of the errors that the job met, it keeps the exception's
// class if that is Python's or torch's, and a text only if it is `message` or a CUDA library's.
Capture shareable_case(const Capture& shrunk, const std::string& message);

}  // namespace torchrepro::minimizer
