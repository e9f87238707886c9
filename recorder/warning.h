#pragma once

#include <atomic>
#include <cstdio>
#include <string>

namespace torchrepro::recorder {

// The recorder's only output in the job's process.
inline void warn_once(const std::string& text) {
  static std::atomic<bool> warned = false;
  if (!warned.exchange(true)) std::fprintf(stderr, "torchrepro: warning: %s\n", text.c_str());
}

}  // namespace torchrepro::recorder
