#pragma once

#include "python/samples/collated_check.h"

namespace torchrepro::python {

// Checks a dataset for `torchrepro scan`, one batch's worth of samples at a time, in a worker of
// the job's DataLoader or in the job's own process, and for the census of a failed process. A chunk
// that passes as a whole costs one collation and one check.
class ChunkScanner {
 public:
  // It must be possible to check the fault without the model.
  ChunkScanner(SampleRequest question, pybind11::object source, size_t batch_size);

  // Whether none of the samples has the fault.
  bool passes(std::vector<pybind11::object> samples);

  // Tries each, and returns a ScannedChunk as a line. `fetched` has a _sources.Fetched for
  // each index, and `with_details(index)` gives another for the description.
  std::string search(const Shape& indices, const std::vector<pybind11::object>& fetched,
                     const pybind11::object& with_details);

 private:
  [[nodiscard]] bool is_like_recorded_reference(const scanner::SampleLayout& layout) const;
  scanner::Failing find_failing(std::vector<pybind11::object>& samples);
  std::optional<size_t> add_reference(std::vector<pybind11::object>& samples);

  CollatedCheck check_;
  size_t batch_size_;
  pybind11::object reference_;  // A sound sample, for a fault of shapes or dtypes.
};

}  // namespace torchrepro::python
