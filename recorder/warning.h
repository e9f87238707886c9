#pragma once

#include <atomic>
#include <cstdio>
#include <string>

namespace torchrepro::recorder {

// Prints a warning on the job's stderr, from any thread. Only the first call in a process prints.
// Apart from the debug log, the recorder prints nothing else.
inline void warn_once(const std::string& text) {
  static std::atomic<bool> warned = false;
  if (!warned.exchange(true)) std::fprintf(stderr, "torchrepro: warning: %s\n", text.c_str());
}

}  // namespace torchrepro::recorder
