#pragma once

#include <c10/core/TensorImpl.h>
#include <c10/util/SmallVector.h>

#include <vector>

#include "formats/device_stop.h"

namespace torchrepro::recorder {

// Summarizes the tensors that one custom op or autograd function has been called with, so that a
// diagnosis can say what was new about the call that faulted. Its size does not grow with the
// calls. Not thread-safe.
class CallHistory {
 public:
  // Call this function once for each call, and then `add` for each of the call's tensors.
  void begin_call() {
    ++calls_;
    next_ = 0;
  }

  // Notes the call's next tensor. Returns the ways in which it differs from all earlier tensors in
  // its place.
  c10::SmallVector<Novelty, 1> add(const c10::TensorImpl& tensor, uint32_t argument);

 private:
  struct Bounds {
    int64_t least;
    int64_t most;
  };

  struct Summary {
    uint32_t argument = 0;
    int64_t first_call = 0;
    uint64_t dtypes = 0;  // One bit for each dtype's code.
    Bounds dims{};
    int64_t least_alignment = 0;
    bool was_strided = false;  // Some tensor was not contiguous.
    c10::SmallVector<Bounds, 5> sizes;
  };

  std::vector<Summary> tensors_;
  int64_t calls_ = 0;
  size_t next_ = 0;
};

}  // namespace torchrepro::recorder
