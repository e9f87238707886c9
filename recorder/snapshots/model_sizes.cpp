#include "recorder/snapshots/model_sizes.h"

#include <utility>

namespace torchrepro::recorder {

void ModelSizes::begin_window(int64_t limit) {
  const bool trains_small_model = runs_optimizer_ && weight_bytes_ <= limit;
  for (ModelSize* size : read_) {
    if (!std::exchange(size->is_read, false)) continue;
    const bool grows = weight_bytes_ >= size->bytes && !size->is_trained_alone;
    if (trains_small_model || grows || ++size->other_windows == kWindowsToChange)
      *size = {.bytes = weight_bytes_, .is_trained_alone = trains_small_model};
  }
  read_.clear();
  limit_ = limit;
  weight_bytes_ = 0;
  runs_optimizer_ = runs_large_model_ = false;
}

void ModelSizes::note_read(ModelSize& size, int64_t weight_bytes) {
  if (!std::exchange(size.is_read, true)) read_.push_back(&size);
  weight_bytes_ += weight_bytes;
  runs_large_model_ |= is_large(size);
}

}  // namespace torchrepro::recorder
