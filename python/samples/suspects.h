#pragma once

#include "python/samples/collated_check.h"

namespace torchrepro::python {

struct Suspects {
  scanner::Places places;  // In the failing batch.
  // Of the batch's samples, and then of the sound samples that they were compared with.
  std::vector<scanner::SampleLayout> layouts;
  int64_t reference = 0;  // These three are as in SampleFindings.
  std::string reference_layout;
  bool by_majority = false;
};

// Of a batch that fails for its shapes or dtypes, the samples that are wrong. They may be most of
// the batch, or all of it. What is right is learned from the model's op that refused the batch,
// from earlier batches that the model took, or else from the rest of the dataset. Nothing if that
// evidence does not decide.
//
// `batch` is a _refetch.Batch, and `samples` are its samples.
std::optional<Suspects> find_suspects(CollatedCheck& check, const pybind11::object& batch,
                                      std::vector<pybind11::object> samples);

}  // namespace torchrepro::python
