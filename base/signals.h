#pragma once

#include <cstring>
#include <string>

namespace torchrepro {

// A signal's name for messages, such as "SIGSEGV". It allocates, so not for a signal handler.
inline std::string signal_name(int signal) {
  const char* name = ::sigabbrev_np(signal);
  return name != nullptr ? std::string("SIG") + name : "signal " + std::to_string(signal);
}

}  // namespace torchrepro
