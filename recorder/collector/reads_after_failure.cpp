#include "recorder/collector/reads_after_failure.h"

#include <algorithm>
#include <ranges>

#include "base/debug_log.h"
#include "base/text.h"

namespace torchrepro::collector {
namespace {

constexpr int64_t kMostBytesAfterFailure = int64_t{4} << 30;

}  // namespace

Blob ReadsAfterFailure::add_missing(const journal::Version& version,
                                    const journal::StridedBytes& bytes) {
  missing_.push_back({version, bytes});
  return {bytes.size(),
          [this, missing = &missing_.back()](int64_t skip, std::span<std::byte> into) {
            if (!read(*missing, skip, into))
              throw BlobLost("these bytes could not be read after the failure");
          }};
}

void ReadsAfterFailure::grant(int64_t free_disk_bytes, std::chrono::seconds time_limit) {
  const int64_t budget = std::min(kMostBytesAfterFailure, free_disk_bytes / 4);
  int64_t left = budget;
  for (auto& missing : std::views::reverse(missing_)) {
    missing.is_granted = missing.bytes.size() <= left;
    if (missing.is_granted) left -= missing.bytes.size();
  }
  deadline_ = std::chrono::steady_clock::now() + time_limit;
  debug_log("{} of tensors will be read after the failure, within a budget of {}",
            format_size(budget - left), format_size(budget));
}

bool ReadsAfterFailure::read(const Missing& missing, int64_t skip, std::span<std::byte> into) {
  return missing.is_granted && std::chrono::steady_clock::now() < deadline_ &&
         source_(missing.version, missing.bytes, skip, into);
}

}  // namespace torchrepro::collector
