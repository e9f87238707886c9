#pragma once

#include <cstring>
#include <string>

namespace torchrepro {

// "SIGSEGV"
inline std::string signal_name(int signal) {
  const char* name = ::sigabbrev_np(signal);
  return name != nullptr ? std::string("SIG") + name : "signal " + std::to_string(signal);
}

}  // namespace torchrepro
