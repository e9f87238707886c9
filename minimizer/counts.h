#pragma once

#include <optional>

#include "formats/trace.h"

// Some arguments count the elements of another argument: a mask, lengths or offsets. Shortening
// either argument alone breaks the count, and the op then fails for a new reason. The pass
// `trim_dims` calls these functions to keep such counts correct in a case that has one op.
namespace torchrepro::minimizer {

// A relation between the values of one argument and a size of another argument.
struct CountRelation {
  enum class Kind : uint8_t {
    kSum,      // The lengths, or the true elements of a mask, add up to the size.
    kLargest,  // No length exceeds the size.
    kOffsets,  // The offsets rise, and none exceeds the size.
  };

  Kind kind;
  size_t argument;  // The index of the argument that holds the counts.
  size_t size;      // An index into the result of `sizes_of`.
};

// Guesses the relations from the case's numbers, so some may be coincidences.
std::vector<CountRelation> find_count_relations(Capture single);

// Returns the case with its counts changed so that the relations hold again. `lengths` has the new
// length of each entry of `sizes_of`. Returns nullopt if no count has to change.
std::optional<Capture> with_counts_refitted(Capture single,
                                            const std::vector<CountRelation>& relations,
                                            const std::vector<int64_t>& lengths);

}  // namespace torchrepro::minimizer
