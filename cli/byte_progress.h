#pragma once

#include "cli/progress_bar.h"
#include "recorder/collector/byte_listener.h"

namespace torchrepro::cli {

// Shows on stderr how many bytes the collector's current work has moved, and how long the work will
// still take. Work that ends within a second shows nothing.
class ByteProgress final : public collector::ByteListener {
 public:
  void moved(std::string_view activity, int64_t bytes, int64_t total) override;
  void ended() override;

 private:
  struct Work {
    std::string activity;
    int64_t first_bytes = 0;
    std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
    std::optional<ProgressBar> bar;
  };

  std::optional<Work> work_;
};

}  // namespace torchrepro::cli
