#include "cli/replay_progress.h"

#include <fmt/format.h>

namespace torchrepro::cli {

ReplayOptions ReplayProgress::attached_to(ReplayOptions options) {
  if (bar_.is_on_terminal() || in_logs_ == InLogs::kShown) options.progress = this;
  return options;
}

void ReplayProgress::reached(size_t op, size_t ops, Mode mode) {
  const auto now = Clock::now();
  if (op == 0) replay_start_ = now;
  if (now < command_start_ + kTimeWithoutBar) return;
  const double share = static_cast<double>(op) / static_cast<double>(ops);
  *was_drawn_ = true;
  bar_.show(share, fmt::format("{} ({}): op {} of {}{}", activity_, name_of(mode), op, ops,
                               describe_time_left(share, replay_start_)));
}

void ReplayProgress::clear() const {
  if (*was_drawn_) bar_.clear();
}

}  // namespace torchrepro::cli
