#pragma once

#include <cstdint>
#include <vector>

#include "recorder/encoding/storage_table.h"

// Tells small models from large ones. The Saver calls it under the recording's lock.
namespace torchrepro::recorder {

// A model is the weights that one window reads. Its size is kept with each of its storages, so a
// new model is small from its first step, whatever ran before it. A few windows that differ change
// nothing: a part of a large model may run alone, and a large network may evaluate a small one.
class ModelSizes {
 public:
  // A size gives way once this many windows in a row have differed from it.
  static constexpr int kWindowsToChange = 8;

  // Gives the size of the window that has ended to the storages that it read. From now on, a model
  // is large if its weights exceed `limit` bytes.
  void begin_window(int64_t limit);

  // Notes a read of weights, or with 0 bytes, of a gradient or of optimizer state. `size` must keep
  // its address until the next window begins, but may be reset for another storage.
  void note_read(ModelSize& size, int64_t weight_bytes);

  void note_optimizer() { runs_optimizer_ = true; }

  [[nodiscard]] bool is_large(const ModelSize& size) const { return size.bytes > limit_; }

  // Returns whether the open window has read a storage of a model that is known to be large.
  [[nodiscard]] bool runs_large_model() const { return runs_large_model_; }

 private:
  int64_t limit_ = INT64_MAX;
  std::vector<ModelSize*> read_;
  int64_t weight_bytes_ = 0;
  bool runs_optimizer_ = false;
  bool runs_large_model_ = false;
};

}  // namespace torchrepro::recorder
