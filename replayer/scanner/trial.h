#pragma once

#include <functional>
#include <string>
#include <vector>

#include "replayer/engine/bad_element.h"

// What one try of some samples gives, as plain values.
namespace torchrepro::scanner {

struct Result {
  enum class Kind : uint8_t { kPasses, kFails, kUnchecked };

  Kind kind = Kind::kPasses;
  std::string reason;  // Why it could not be checked.
  // For a fault of values.
  std::vector<Number> values;  // The first few different bad ones.
  Shape position;              // Of the first.
  int64_t count = 0;

  [[nodiscard]] bool passes() const { return kind == Kind::kPasses; }
  [[nodiscard]] bool fails() const { return kind == Kind::kFails; }
};

// Places in a list of samples.
using Places = std::vector<size_t>;

// Collates these samples, and checks that batch. A place may occur more than once.
using Trial = std::function<Result(const Places&)>;

}  // namespace torchrepro::scanner
