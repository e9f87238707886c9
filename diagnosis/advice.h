#pragma once

#include <string>

#include "diagnosis/diagnosis.h"

namespace torchrepro {

// What to try next, for the common causes. Empty where there is nothing useful to say.
std::string advise(const Capture& capture, const Failed& failure, const Origin& origin);

}  // namespace torchrepro
