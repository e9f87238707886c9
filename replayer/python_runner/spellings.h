#pragma once

#include <optional>
#include <string>
#include <vector>

#include "replayer/python_runner/signature.h"

// Builds the Python expression that calls an op, for python_language.cpp. In both functions,
// `arguments` has one expression for each argument of the signature.
namespace torchrepro::python_runner {

// Returns the call as a person would write it, or nullopt if no such spelling is known.
std::optional<std::string> usual_spelling(const Operator& op, const Signature& signature,
                                          const std::vector<std::string>& arguments);

// Returns the call through `torch.ops`, which runs exactly the recorded op.
std::string exact_spelling(const Operator& op, const Signature& signature,
                           const std::vector<std::string>& arguments);

}  // namespace torchrepro::python_runner
