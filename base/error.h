#pragma once

#include <stdexcept>

namespace torchrepro {

// A fault in what the user gave us (a file, a flag, a folder). Its text is the whole message.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace torchrepro
