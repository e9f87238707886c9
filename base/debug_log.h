#pragma once

#include <fmt/format.h>

#include <string_view>

// The log that TORCHREPRO_DEBUG=1 turns on, with one line on stderr for each decision. Any thread
// may write to the log, but a signal handler must not.
namespace torchrepro {

constexpr const char* kDebugVariable = "TORCHREPRO_DEBUG";

// Returns whether the log is on. The environment variable is read once, at the first call.
bool is_debugging();

// Writes "[torchrepro PID] TEXT" in one piece, so that the lines of several processes do not mix.
void write_debug_line(std::string_view text);

template <typename... Args>
void debug_log(fmt::format_string<Args...> format, Args&&... args) {
  if (is_debugging()) [[unlikely]]
    write_debug_line(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace torchrepro
