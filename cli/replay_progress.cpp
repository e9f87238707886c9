#include "cli/replay_progress.h"

#include <fmt/format.h>

#include <cmath>

namespace torchrepro::cli {
namespace {

constexpr std::chrono::seconds kTimeWithoutBar(1);
// The first ops of a replay say too little about its speed.
constexpr double kLeastShareForEstimate = 0.02;

}  // namespace

ReplayOptions ReplayProgress::attached_to(ReplayOptions options) {
  if (bar_.is_on_terminal() || in_logs_ == InLogs::kShown) options.progress = this;
  return options;
}

void ReplayProgress::reached(size_t op, size_t ops, Mode mode) {
  const auto now = Clock::now();
  if (op == 0) replay_start_ = now;
  if (now < command_start_ + kTimeWithoutBar) return;
  const double share = static_cast<double>(op) / static_cast<double>(ops);
  auto text = fmt::format("{} ({}): op {} of {}", activity_, name_of(mode), op, ops);
  if (share >= kLeastShareForEstimate) {
    const double seconds = std::chrono::duration<double>(now - replay_start_).count();
    text += fmt::format(", {:.0f} s left", std::ceil(seconds / share - seconds));
  }
  *was_drawn_ = true;
  bar_.show(share, text);
}

void ReplayProgress::clear() const {
  if (*was_drawn_) bar_.clear();
}

}  // namespace torchrepro::cli
