#pragma once

#include <functional>
#include <string>
#include <vector>

#include "replayer/engine/bad_element.h"

// A trial collates some samples into a batch, and checks that batch for a capture's defect. These
// plain values connect the search (search.h), the check (batch_check.h) and python/samples/.
namespace torchrepro::scanner {

struct Result {
  enum class Kind : uint8_t { kPasses, kFails, kUnchecked };

  Kind kind = Kind::kPasses;
  std::string reason;  // Says why the batch could not be checked.
  // The remaining members are set only for a defect of values.
  std::vector<Number> values;  // The first few distinct bad values.
  Shape position;              // The position of the first bad element.
  int64_t count = 0;

  [[nodiscard]] bool passes() const { return kind == Kind::kPasses; }
  [[nodiscard]] bool fails() const { return kind == Kind::kFails; }
};

// A place is an index into the list of samples under test, as opposed to an index into the dataset.
using Places = std::vector<size_t>;

// Collates the samples at these places, and checks the batch. A place may occur more than once.
using Trial = std::function<Result(const Places&)>;

}  // namespace torchrepro::scanner
