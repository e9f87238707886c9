#pragma once

#include "formats/trace.h"

namespace at {
class Tensor;
}

namespace torchrepro::recorder {

// One tensor of a batch that a DataLoader has returned.
struct BatchPart {
  const at::Tensor* tensor;
  int dim;                       // The dimension that counts samples; -1 if it is all one sample.
  std::vector<int64_t> samples;  // Their dataset indices; -1, or none at all, where unknown.
  CollatorValues collator;
  std::string field;
};

}  // namespace torchrepro::recorder
