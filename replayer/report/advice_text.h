#pragma once

#include <string>

#include "replayer/analysis/diagnosis.h"

namespace torchrepro {

// The diagnosis's advice in words, with its numbers. Empty if it has none.
std::string describe_advice(const Capture& capture, const Diagnosis& diagnosis);

}  // namespace torchrepro
