#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "base/file.h"

namespace torchrepro::cli {

// Shows the progress of a long command on stderr. On a terminal it redraws one line, at most ten
// times a second. In a log it writes a line of text every ten seconds.
class ProgressBar {
 public:
  ProgressBar();

  [[nodiscard]] bool is_on_terminal() const { return is_on_terminal_; }

  // `share` is the part of the work that is done, from 0 to 1. Without it, only the text is shown.
  void show(std::optional<double> share, const std::string& text);

  // Erases the terminal's line, even if a forked child drew the bar.
  void clear() const;

 private:
  using Clock = std::chrono::steady_clock;

  void write(const std::string& text) const;

  bool is_on_terminal_;
  Descriptor output_;  // A copy of stderr, which a child keeps even if its own output is discarded.
  std::optional<Clock::time_point> due_;
};

// A command shows no bar until it has worked for this long.
constexpr std::chrono::seconds kTimeWithoutBar(1);

// Returns ", 7 s left" for work that began at `start`, or an empty text while too little is done
// for an estimate.
std::string describe_time_left(double share, std::chrono::steady_clock::time_point start);

}  // namespace torchrepro::cli
