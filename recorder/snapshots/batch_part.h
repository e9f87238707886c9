#pragma once

#include "formats/trace.h"

namespace at {
class Tensor;
}

namespace torchrepro::recorder {

// One tensor of a batch that a DataLoader has returned. The Python extension passes these to
// recorder::tag_batch, on the thread that fetches the batch.
struct BatchPart {
  const at::Tensor* tensor;
  int dim;  // The dimension that counts samples. -1 if the tensor is all one sample.
  // The samples' dataset indices. Unknown indices are -1, or the list is empty.
  std::vector<int64_t> samples;
  CollatorValues collator;
  std::string field;
};

}  // namespace torchrepro::recorder
