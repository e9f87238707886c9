#pragma once

#include <string>
#include <vector>

#include "formats/view.h"

// The types and shapes of a sample's fields, and how one sample's differ from the others'.
namespace torchrepro::scanner {

struct FieldLayout {
  std::string name;  // `sample["image"]`
  std::string type;  // A dtype, or else a Python type: "float32", "str", "list of int".
  Shape sizes;       // A text or a list has one, its length.
  bool is_text = false;

  bool operator==(const FieldLayout&) const = default;
};

using SampleLayout = std::vector<FieldLayout>;

struct Difference {
  std::string own;     // `sample[0] has shape [1, 8, 8]`
  std::string others;  // "the others have [3, 8, 8]"
};

// The fields in which the sample lies outside the range of all the others. The lengths of texts
// count only if nothing else differs.
std::vector<Difference> differences(const SampleLayout& sample,
                                    const std::vector<const SampleLayout*>& others);

// The places of the samples, from the commonest layout to the rarest, and then from the median size
// outwards.
std::vector<size_t> most_usual_first(const std::vector<SampleLayout>& samples);

// A text that is the same for samples with equal types and shapes. Texts' lengths do not count.
std::string signature_of(const SampleLayout& sample);

int64_t total_size(const SampleLayout& sample);

}  // namespace torchrepro::scanner
