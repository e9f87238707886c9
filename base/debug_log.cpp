#include "base/debug_log.h"

#include <unistd.h>

#include <cstdlib>
#include <tuple>

#include "base/known_stderr.h"
#include "base/text.h"

namespace torchrepro {

bool is_debugging() {
  static const bool enabled = [] {
    const char* value = std::getenv(kDebugVariable);
    return value != nullptr && *value != '\0' && std::string_view(value) != "0";
  }();
  return enabled;
}

void write_debug_line(std::string_view text) {
  if (!may_write_to_stderr()) return;
  const auto line = fmt::format("[torchrepro {}] {}\n", ::getpid(), printable(text));
  std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace torchrepro
