#include "recorder/journal/windows.h"

#include <ATen/Parallel.h>

#include <algorithm>

namespace torchrepro::recorder {
namespace {

bool has_completed(const int64_t* word) {
  return __atomic_load_n(word, __ATOMIC_ACQUIRE) == journal::kFence;
}

}  // namespace

void Windows::close() {
  if (!kept_.empty() && !kept_.back().seal) kept_.back().seal = queue_.seal();
  open_ = false;
}

void Windows::stop_waiting() {
  for (auto& window : kept_) {
    if (window.seal) window.seal->clear();
  }
}

uint64_t Windows::last_passed() const {
  uint64_t passed = 0;
  for (const auto& window : kept_) {
    if (!window.seal) continue;
    if (!std::ranges::all_of(*window.seal, has_completed)) break;
    passed = window.id;
  }
  return passed;
}

void Windows::drop_before(uint64_t window) {
  const auto first = std::ranges::lower_bound(kept_, window, {}, &Kept::id);
  if (first == kept_.begin()) return;
  kept_.erase(kept_.begin(), first);
  if (kept_.empty()) {
    journal_.drop_before(last_id_ + 1, journal_.position());
  } else {
    journal_.drop_before(kept_.front().id, kept_.front().position);
  }
}

bool Windows::open(journal::Cut cut, uint64_t passed, uint64_t wanted) {
  for (const uint64_t first : {std::min(wanted, passed), passed, passed + 1}) {
    drop_before(first);
    if (journal_.room(Need::kOptional) >= journal_.capacity() / 4) break;
  }
  if (journal_.room(Need::kNormal) == 0) return false;
  const journal::Window window{last_id_ + 1, cut, static_cast<uint32_t>(at::get_num_threads())};
  if (!journal_.append(journal::Kind::kWindow, std::as_bytes(std::span(&window, 1)))) return false;
  kept_.push_back({++last_id_, journal_.position(), std::nullopt});
  return open_ = true;
}

}  // namespace torchrepro::recorder
