#pragma once

#include "formats/trace.h"

// The sizes of a case that has one op, for the passes that shorten them.
namespace torchrepro::minimizer {

// A size that can be shortened: a tensor's dimension, an integer that names a size, or the length
// of a list that has an item for each sample.
struct Size {
  int64_t length;
  int64_t* stored = nullptr;
  View* view = nullptr;
  size_t dim = 0;
  Value::List* list = nullptr;
  size_t argument = 0;

  // `length` is from when it was listed.
  [[nodiscard]] int64_t now() const { return list != nullptr ? std::ssize(*list) : *stored; }
};

// They point into the capture. Two copies of a case list theirs in the same order.
std::vector<Size> sizes_of(Capture& single);

}  // namespace torchrepro::minimizer
