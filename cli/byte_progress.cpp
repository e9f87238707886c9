#include "cli/byte_progress.h"

#include <fmt/format.h>

#include "base/text.h"

namespace torchrepro::cli {

void ByteProgress::moved(std::string_view activity, int64_t bytes, int64_t total) {
  if (work_ && work_->activity != activity) ended();
  Work& work = work_ ? *work_ : work_.emplace(Work{std::string(activity), bytes});
  if (std::chrono::steady_clock::now() < work.start + kTimeWithoutBar) return;
  ProgressBar& bar = work.bar ? *work.bar : work.bar.emplace();
  const auto text = fmt::format("{}: {}", activity, format_size(bytes));
  if (bytes > total || work.first_bytes >= total) return bar.show(std::nullopt, text);
  const auto share_after = [&](int64_t first) {
    return static_cast<double>(bytes - first) / static_cast<double>(total - first);
  };
  bar.show(share_after(0),
           fmt::format("{} of {}{}", text, format_size(total),
                       describe_time_left(share_after(work.first_bytes), work.start)));
}

void ByteProgress::ended() {
  if (work_ && work_->bar) work_->bar->clear();
  work_.reset();
}

}  // namespace torchrepro::cli
