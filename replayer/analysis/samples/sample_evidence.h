#pragma once

#include <set>

#include "replayer/analysis/samples/origin.h"

namespace torchrepro::analysis {

// Decides which samples may be blamed. origin.cpp adds each element of a batch that a bad value
// came from. A sample is named if the value was in the sample as the dataset returned it, or if the
// collator produced a bad value in that sample's row and in no other row.
class SampleEvidence {
 public:
  // `step` is the step in which the failure happened.
  explicit SampleEvidence(int64_t step) : step_(step) {}

  // `value` is the element's value, if the replay knows it.
  void add(const BatchTensor& tensor, const Shape& position, std::optional<double> value);

  // Sets the members of the origin that describe the batch and its samples.
  void fill_in(Origin& origin) const;

 private:
  int64_t step_;
  // Describes the first element that was added. If a sample and the collator both contributed, it
  // describes the sample's element.
  std::optional<Origin> first_;
  std::set<int64_t> with_own_value_;
  std::set<int64_t> with_computed_value_;
  std::set<int64_t> with_padding_;
  std::set<uint32_t> loaders_;
  bool has_unknown_sample_ = false;
};

}  // namespace torchrepro::analysis
