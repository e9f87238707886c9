#include "recorder/warning.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "base/file.h"

namespace torchrepro::recorder {
namespace {

FileIdentity known_stderr;

}  // namespace

void remember_stderr() { known_stderr = identity_of(STDERR_FILENO); }

void warn_once(const std::string& text) {
  static std::atomic<bool> warned = false;
  if (identity_of(STDERR_FILENO) == known_stderr && !warned.exchange(true))
    std::fprintf(stderr, "torchrepro: warning: %s\n", text.c_str());
}

}  // namespace torchrepro::recorder
