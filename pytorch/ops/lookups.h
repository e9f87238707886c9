#pragma once

#include "formats/trace.h"

// The table of ops that look up a few values in a tensor that may be huge, such as the rows of an
// embedding. A capture keeps only the part of such a tensor that the op touched. The table is
// constant, so any thread may read it.
namespace torchrepro::ops {

struct Lookup {
  enum class Kind : uint8_t {
    kSlices,    // Each index selects a whole slice along `dim`.
    kElements,  // Each index selects one element along `dim`, at the index's own position.
  };

  Kind kind = Kind::kSlices;
  View table;
  View indices;
  int64_t dim = 0;
};

// Returns how the op looks values up in this input, or nothing if the op may read all of the input.
std::optional<Lookup> lookup_in(const Capture& capture, const Op& op, const View& input);

// Returns the ranges of the table's storage that the valid indices lead to, in ascending order.
// `index_bytes` holds the extent of the indices.
std::vector<Range> touched_bytes(const Lookup& lookup, std::span<const std::byte> index_bytes);

}  // namespace torchrepro::ops
