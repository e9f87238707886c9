#pragma once

#include <stdexcept>

namespace torchrepro {

// An error in the user's input (a file, a flag, a folder). Any code may throw it. A command prints
// its text as the whole message, and exits with code 2.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace torchrepro
