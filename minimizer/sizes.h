#pragma once

#include "formats/trace.h"

// Lists the sizes in a case that has one op, for the pass `trim_dims` and for counts.h.
namespace torchrepro::minimizer {

// A size that can be shortened: a tensor's dimension, an integer that names a size, or the length
// of a list that has an item for each sample.
struct Size {
  int64_t length;             // The size at the time of `sizes_of`.
  int64_t* stored = nullptr;  // Where the size is stored. Null for the length of a list.
  View* view = nullptr;       // Set, with `dim`, for a tensor's dimension.
  size_t dim = 0;
  Value::List* list = nullptr;  // Set for the length of a list.
  size_t argument = 0;          // The index of the op's argument.

  // Returns the size after any edits to the case.
  [[nodiscard]] int64_t current_length() const {
    return list != nullptr ? std::ssize(*list) : *stored;
  }
};

// The results point into `single`. Two copies of a case list their sizes in the same order.
std::vector<Size> sizes_of(Capture& single);

}  // namespace torchrepro::minimizer
