#include "recorder/collector/reads_after_failure.h"

#include <ranges>

#include "base/debug_log.h"
#include "base/text.h"
#include "recorder/journal/collector_protocol.h"

namespace torchrepro::collector {
namespace {

constexpr int64_t kMostBytesAfterFailure = int64_t{4} << 30;
constexpr std::chrono::seconds kMostTime(20);

}  // namespace

MissingBytesReader ReadsAfterFailure::reader() {
  return [this](const journal::Version& version, const journal::StridedBytes& region) {
    wanted_.push_back({version, region});
    return Blob(region.size(), [this, wanted = &wanted_.back()](int64_t skip, auto into) {
      if (!read(*wanted, skip, into)) throw BlobLost("these bytes are not read from the process");
    });
  };
}

void ReadsAfterFailure::grant(int64_t free_bytes) {
  const int64_t budget = std::min(kMostBytesAfterFailure, free_bytes / 4);
  int64_t left = budget;
  for (auto& wanted : std::views::reverse(wanted_)) {
    wanted.granted = wanted.region.size() <= left;
    if (wanted.granted) left -= wanted.region.size();
  }
  deadline_ = std::chrono::steady_clock::now() + kMostTime;
  debug_log("tensors that were left out are asked for now: {}, of a budget of {}",
            format_size(budget - left), format_size(budget));
}

bool ReadsAfterFailure::read(const Wanted& wanted, int64_t skip, std::span<std::byte> into) {
  if (!wanted.granted || !answering_ || std::chrono::steady_clock::now() > deadline_) return false;
  bool found = false;
  const protocol::Request request{wanted.version, wanted.region, skip, std::ssize(into)};
  answering_ = protocol::send_value(socket_, request) && protocol::receive_value(socket_, found) &&
               (!found || protocol::receive_bytes(socket_, into));
  return answering_ && found;
}

}  // namespace torchrepro::collector
