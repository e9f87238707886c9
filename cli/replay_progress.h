#pragma once

#include "base/sandbox/child.h"
#include "cli/progress_bar.h"
#include "replayer/engine/options.h"

namespace torchrepro::cli {

// Shows how far the current replay has come and how long it will still take, once the command has
// run for a second. The child process that runs the replay draws the bar.
class ReplayProgress final : private ProgressListener {
 public:
  enum class InLogs : uint8_t { kHidden, kShown };

  // `activity` is a word such as "replaying".
  explicit ReplayProgress(std::string activity, InLogs in_logs = InLogs::kHidden)
      : activity_(std::move(activity)), in_logs_(in_logs) {}

  // Returns the options with this object as their listener.
  ReplayOptions attached_to(ReplayOptions options);

  // Erases the bar, if it was drawn.
  void clear() const;

 private:
  using Clock = std::chrono::steady_clock;

  void reached(size_t op, size_t ops, Mode mode) override;

  std::string activity_;
  InLogs in_logs_;
  ProgressBar bar_;
  sandbox::Shared<bool> was_drawn_;
  Clock::time_point command_start_ = Clock::now();
  Clock::time_point replay_start_ = command_start_;
};

}  // namespace torchrepro::cli
