#pragma once

#include "python/samples/collated_check.h"

namespace torchrepro::python {

// Checks a dataset for a batch defect, one chunk (a batch's worth of samples) at a time. A chunk
// that passes as a whole usually costs one collation and one check.
//
// _dataset_chunks.py calls it with the GIL held: for `torchrepro scan`, in the job's process or a
// DataLoader worker, and for the census, in a child of the failed process.
class ChunkScanner {
 public:
  // `source` is a _sample_source.SampleSource. The request's defect must be one that can be checked
  // without the model.
  ChunkScanner(SampleRequest request, pybind11::object source, size_t batch_size);

  // Returns whether none of the samples has the defect.
  bool passes(std::vector<pybind11::object> samples);

  // Finds the samples that have the defect, and returns a ScannedChunk as a line of JSON. `fetched`
  // has a _sample_source.Fetched for each index. `with_details(index)` returns a Fetched with the
  // details for a bad sample's description.
  std::string search(const Shape& indices, const std::vector<pybind11::object>& fetched,
                     const pybind11::object& with_details);

 private:
  [[nodiscard]] bool is_like_recorded_reference(const scanner::SampleLayout& layout) const;
  scanner::Failing find_failing(std::vector<pybind11::object>& samples);
  std::optional<size_t> add_reference(std::vector<pybind11::object>& samples);

  CollatedCheck check_;
  size_t batch_size_;
  // A valid sample to try others beside, for a defect of shapes or dtypes.
  pybind11::object reference_;
};

}  // namespace torchrepro::python
