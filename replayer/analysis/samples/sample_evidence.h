#pragma once

#include <set>

#include "replayer/analysis/samples/origin.h"

namespace torchrepro::analysis {

// Is told each element of a batch that a bad value came from, and decides which samples may be
// named. A sample is named if the value is in it as the dataset returned it, or if the collator
// made a bad value in its row and in no other.
class SampleEvidence {
 public:
  // `step` is that of the failure.
  explicit SampleEvidence(int64_t step) : step_(step) {}

  // `value` is the element's, where the replay knows it.
  void add(const BatchTensor& tensor, const Shape& position, std::optional<double> value);

  // Sets all that is about the batch.
  void fill_in(Origin& origin) const;

 private:
  int64_t step_;
  // Of the first element. If a sample's value and a collator's both went into it, of the sample's.
  std::optional<Origin> first_;
  std::set<int64_t> with_own_value_;
  std::set<int64_t> with_computed_value_;
  std::set<int64_t> with_padding_;
  std::set<uint32_t> loaders_;
  bool has_unknown_sample_ = false;
};

}  // namespace torchrepro::analysis
