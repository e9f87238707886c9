#include "cli/progress_bar.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <tuple>

namespace torchrepro::cli {
namespace {

constexpr int kBarWidth = 24;
constexpr std::chrono::milliseconds kTerminalInterval(100);
constexpr std::chrono::milliseconds kLogInterval(10'000);
constexpr double kLeastShareForEstimate = 0.02;
constexpr const char* kEraseLine = "\r\x1b[K";

std::string draw_bar(double share) {
  const auto filled = static_cast<size_t>(std::lround(std::clamp(share, 0.0, 1.0) * kBarWidth));
  return fmt::format("[{:-<{}}] ", std::string(filled, '#'), kBarWidth);
}

}  // namespace

ProgressBar::ProgressBar()
    : is_on_terminal_(::isatty(STDERR_FILENO) != 0),
      output_(::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) {}

void ProgressBar::write(const std::string& text) const {
  std::ignore = ::write(output_.get(), text.data(), text.size());
}

void ProgressBar::show(std::optional<double> share, const std::string& text) {
  const auto now = Clock::now();
  // A command that ends within the first interval leaves no progress in a log.
  if (!due_) due_ = is_on_terminal_ ? now : now + kLogInterval;
  if (now < *due_) return;
  due_ = now + (is_on_terminal_ ? kTerminalInterval : kLogInterval);
  if (is_on_terminal_) {
    write(kEraseLine + (share ? draw_bar(*share) : "") + text);
  } else {
    write("torchrepro: " + text + "\n");
  }
}

void ProgressBar::clear() const {
  if (is_on_terminal_) write(kEraseLine);
}

std::string describe_time_left(double share, std::chrono::steady_clock::time_point start) {
  if (share < kLeastShareForEstimate) return "";
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
  return fmt::format(", {:.0f} s left", std::ceil(spent.count() / share - spent.count()));
}

}  // namespace torchrepro::cli
