#include "recorder/journal/windows.h"

#include <ATen/Parallel.h>

#include <algorithm>

#include "base/assertion.h"

namespace torchrepro::recorder {
namespace {

bool has_completed(const int64_t* word) {
  return __atomic_load_n(word, __ATOMIC_ACQUIRE) == journal::kFence;
}

}  // namespace

void Windows::close() {
  assert_that(!open_ || (!retained_.empty() && retained_.back().id == last_id_),
              "the open window is the newest retained window");
  if (!retained_.empty() && !retained_.back().end_fences)
    retained_.back().end_fences = queue_.fence_window_end();
  open_ = false;
}

void Windows::stop_waiting() {
  for (auto& window : retained_) {
    if (window.end_fences) window.end_fences->clear();
  }
}

uint64_t Windows::last_completed() const {
  uint64_t completed = 0;
  for (const auto& window : retained_) {
    if (!window.end_fences) continue;
    if (!std::ranges::all_of(*window.end_fences, has_completed)) break;
    completed = window.id;
  }
  return completed;
}

void Windows::drop_before(uint64_t window) {
  assert_that(!open_ || window <= last_id_, "the open window is never dropped");
  const auto first = std::ranges::lower_bound(retained_, window, {}, &Retained::id);
  if (first == retained_.begin()) return;
  retained_.erase(retained_.begin(), first);
  if (retained_.empty()) {
    journal_.drop_before(last_id_ + 1, journal_.position());
  } else {
    journal_.drop_before(retained_.front().id, retained_.front().position);
  }
}

bool Windows::open(journal::Cut cut, uint64_t completed, uint64_t wanted) {
  assert_that(!open_, "a window is closed before the next is opened");
  assert_that(completed <= last_id_, "a completed window has been opened");
  for (const uint64_t first : {std::min(wanted, completed), completed, completed + 1}) {
    drop_before(first);
    if (journal_.room(Need::kOptional) >= journal_.capacity() / 4) break;
  }
  if (journal_.room(Need::kNormal) == 0) return false;
  const journal::Window window{last_id_ + 1, cut, static_cast<uint32_t>(at::get_num_threads())};
  if (!journal_.append(journal::Kind::kWindow, std::as_bytes(std::span(&window, 1)))) return false;
  retained_.push_back({++last_id_, journal_.position(), std::nullopt});
  return open_ = true;
}

}  // namespace torchrepro::recorder
