#include "recorder/windows.h"

#include <ATen/Parallel.h>

#include <algorithm>

namespace torchrepro::recorder {
namespace {

bool has_landed(const int64_t* word) {
  return __atomic_load_n(word, __ATOMIC_ACQUIRE) == journal::kMark;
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

size_t Windows::count_passed() const {
  size_t passed = 0;
  for (size_t i = 0; i < kept_.size(); ++i) {
    const auto& seal = kept_[i].seal;
    if (!seal) continue;
    if (!std::ranges::all_of(*seal, has_landed)) break;
    passed = i + 1;
  }
  return passed;
}

void Windows::drop(size_t count) {
  if (count == 0) return;
  kept_.erase(kept_.begin(), kept_.begin() + static_cast<ptrdiff_t>(count));
  if (kept_.empty()) {
    journal_.drop_before(last_id_ + 1, journal_.position());
  } else {
    journal_.drop_before(kept_.front().id, kept_.front().position);
  }
}

bool Windows::open(journal::Cut cut) {
  if (const size_t passed = count_passed(); passed > 0) {
    drop(passed - 1);
    if (journal_.room(Need::kOptional) < journal_.capacity() / 4) drop(1);
  }
  if (journal_.room(Need::kNormal) == 0) return false;
  const journal::Window window{last_id_ + 1, cut, static_cast<uint32_t>(at::get_num_threads())};
  if (!journal_.append(journal::Kind::kWindow, std::as_bytes(std::span(&window, 1)))) return false;
  kept_.push_back({++last_id_, journal_.position(), std::nullopt});
  return open_ = true;
}

}  // namespace torchrepro::recorder
