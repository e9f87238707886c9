#pragma once

#include <optional>

#include "formats/trace.h"

// Some arguments count the elements of another: a mask, lengths, offsets. Shortening either one
// alone breaks the count, and the op then fails for a new reason. trim_dims uses these to keep such
// counts true in a case that has one op.
namespace torchrepro::minimizer {

// A relation that holds between the values of one argument and a size of another.
struct Tie {
  enum class Kind : uint8_t {
    kSum,      // Lengths add up to the size, or that many elements of a mask are true.
    kLargest,  // The largest length is the size, or less.
    kOffsets,  // They rise to the size, or less.
  };

  Kind kind;
  size_t argument;
  size_t size;  // An index into sizes_of.
};

// They are told from the numbers, so some may be coincidences.
std::vector<Tie> find_ties(Capture single);

// The case with the counting values changed so that the ties hold again, now that the sizes have
// these lengths. Nothing if they hold already.
std::optional<Capture> with_counts_refitted(Capture single, const std::vector<Tie>& ties,
                                            const std::vector<int64_t>& lengths);

}  // namespace torchrepro::minimizer
