#pragma once

#include <string>
#include <vector>

#include "formats/trace.h"

// Loads the shared libraries that the user names with `--load`, which may register a device or
// custom ops. A command loads them once, before it starts any child process, and the children
// inherit them.
namespace torchrepro {

// Throws InputError if a library cannot be loaded.
void load_libraries(const std::vector<std::string>& paths);

// Returns true if a loaded library defined the op. A replay runs no other custom op.
bool was_loaded(const Operator& op);

}  // namespace torchrepro
