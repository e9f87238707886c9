#pragma once

#include <string>
#include <vector>

#include "formats/view.h"

// A sample's layout is the types and shapes of its fields. These functions compare layouts, so that
// the search in search.h and python/samples/ can say what sets a sample apart. They need no
// libtorch and keep no state.
namespace torchrepro::scanner {

struct FieldLayout {
  std::string name;  // For example `sample["image"]`.
  std::string type;  // A dtype, or else a Python type: "float32", "str", "list of int".
  Shape sizes;       // A string or a list has one size, its length.
  bool is_text = false;

  bool operator==(const FieldLayout&) const = default;
};

using SampleLayout = std::vector<FieldLayout>;

struct Difference {
  std::string own;     // For example "sample[0] has shape [1, 8, 8]".
  std::string others;  // For example "the others have [3, 8, 8]".
};

// Returns the fields in which the sample lies outside the range of all the other samples. The
// lengths of strings count only if nothing else differs.
std::vector<Difference> differences(const SampleLayout& sample,
                                    const std::vector<const SampleLayout*>& others);

// Returns the indices of the samples, ordered from the commonest layout to the rarest. Ties are
// ordered by their distance from the median size.
std::vector<size_t> most_usual_first(const std::vector<SampleLayout>& samples);

// Returns a string that is equal for samples with equal types and shapes. The lengths of string
// fields are ignored.
std::string signature_of(const SampleLayout& sample);

// Returns the number of elements in all the sample's fields.
int64_t total_size(const SampleLayout& sample);

}  // namespace torchrepro::scanner
