#pragma once

#include <string>

namespace torchrepro {

// Returns a signal's name for messages, such as "SIGSEGV". A signal handler must not call this
// function, because it allocates.
std::string signal_name(int signal);

}  // namespace torchrepro
