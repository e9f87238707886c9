#include "cli/progress_bar.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

namespace torchrepro::cli {
namespace {

constexpr int kBarWidth = 24;
constexpr std::chrono::milliseconds kTerminalInterval(100);
constexpr std::chrono::milliseconds kLogInterval(10'000);
constexpr const char* kEraseLine = "\r\x1b[K";

std::string draw_bar(double share) {
  const auto filled = static_cast<size_t>(std::lround(std::clamp(share, 0.0, 1.0) * kBarWidth));
  return fmt::format("[{:-<{}}] ", std::string(filled, '#'), kBarWidth);
}

}  // namespace

ProgressBar::ProgressBar() : is_on_terminal_(::isatty(STDERR_FILENO) != 0) {}

void ProgressBar::show(std::optional<double> share, const std::string& text) {
  const auto now = Clock::now();
  // A command that ends within the first interval leaves no progress in a log.
  if (!due_) due_ = is_on_terminal_ ? now : now + kLogInterval;
  if (now < *due_) return;
  due_ = now + (is_on_terminal_ ? kTerminalInterval : kLogInterval);
  if (is_on_terminal_) {
    fmt::print(stderr, "{}{}{}", kEraseLine, share ? draw_bar(*share) : "", text);
  } else {
    fmt::print(stderr, "torchrepro: {}\n", text);
  }
}

void ProgressBar::clear() const {
  if (is_on_terminal_) std::fputs(kEraseLine, stderr);
}

}  // namespace torchrepro::cli
