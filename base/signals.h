#pragma once

#include <string>

namespace torchrepro {

// A signal's name for messages, such as "SIGSEGV". It allocates, so not for a signal handler.
std::string signal_name(int signal);

}  // namespace torchrepro
