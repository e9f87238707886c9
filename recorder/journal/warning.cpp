#include "recorder/journal/warning.h"

#include <atomic>
#include <cstdio>

#include "base/known_stderr.h"

namespace torchrepro::recorder {

void warn_once(const std::string& text) {
  static std::atomic<bool> warned = false;
  if (may_write_to_stderr() && !warned.exchange(true))
    std::fprintf(stderr, "torchrepro: warning: %s\n", text.c_str());
}

}  // namespace torchrepro::recorder
