#pragma once

#include <string>
#include <vector>

#include "formats/trace.h"

// The libraries that the user names with `--load`. A command loads them once, before it starts any
// child, and the children inherit them.
namespace torchrepro {

// They may bring a device or custom ops. Throws InputError.
void load_libraries(const std::vector<std::string>& paths);

// Whether one of those libraries defined the op. No other custom op is ever run.
bool was_loaded(const Operator& op);

}  // namespace torchrepro
