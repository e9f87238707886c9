#pragma once

#include "formats/cause.h"

namespace torchrepro {

// Returns what to do about a cause, or an empty text if the cause's evidence points to nothing.
std::string describe_advice_for_cause(const Cause& cause);

}  // namespace torchrepro
