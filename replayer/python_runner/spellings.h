#pragma once

#include <optional>
#include <string>
#include <vector>

#include "replayer/python_runner/signature.h"

// The Python expression that calls an op, for the Python exporter. These only build text.
namespace torchrepro::python_runner {

// The call as a person would write it in Python, if we know how.
// `arguments` has one expression for each of the signature's.
std::optional<std::string> usual_spelling(const Operator& op, const Signature& signature,
                                          const std::vector<std::string>& arguments);

// The call through torch.ops, which is exactly the recorded op.
std::string exact_spelling(const Operator& op, const Signature& signature,
                           const std::vector<std::string>& arguments);

}  // namespace torchrepro::python_runner
