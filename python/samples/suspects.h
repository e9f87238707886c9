#pragma once

#include "python/samples/collated_check.h"

// Finds the samples to blame when a batch fails because of its shapes or dtypes. examination.cpp
// calls this code in a child of the failed process, with the GIL held.
namespace torchrepro::python {

struct Suspects {
  scanner::Places places;  // The suspects' places in the failing batch.
  // The layouts of the batch's samples, followed by those of the valid samples they were compared
  // with.
  std::vector<scanner::SampleLayout> layouts;
  // SampleFindings describes these three fields.
  int64_t reference = 0;
  std::string reference_layout;
  bool by_majority = false;
};

// Returns the bad samples, which may be most or all of the batch, or nullopt if the evidence does
// not decide. What is valid is learned from the op that rejected the batch, from earlier batches
// that the model accepted, or else from the rest of the dataset.
//
// `batch` is a _refetch.Batch, and `samples` are its samples.
std::optional<Suspects> find_suspects(CollatedCheck& check, const pybind11::object& batch,
                                      std::vector<pybind11::object> samples);

}  // namespace torchrepro::python
