#pragma once

#include <pybind11/pybind11.h>

#include "replayer/scanner/batch_check.h"
#include "replayer/scanner/search.h"

namespace torchrepro::python {

// Collates samples with the job's own collate function, and checks whether the batch has the defect
// that a SampleRequest describes. Every search in this folder tries its samples through this class,
// with the GIL held.
class CollatedCheck {
 public:
  // `source` is a _sample_source.SampleSource.
  CollatedCheck(SampleRequest request, pybind11::object source);
  CollatedCheck(const CollatedCheck&) = delete;
  CollatedCheck& operator=(const CollatedCheck&) = delete;
  ~CollatedCheck() = default;

  [[nodiscard]] const SampleRequest& request() const { return request_; }
  [[nodiscard]] const BatchDefect& defect() const { return request_.defect; }
  [[nodiscard]] const Capture& trace() const { return request_.trace; }
  [[nodiscard]] const pybind11::object& source() const { return source_; }

  // Returns whether a batch can be checked without running the model.
  [[nodiscard]] bool is_possible() const { return check_ || !defect().needs_plan(); }

  // Returns the ops that lead from a batch to the defect. Returns null for a load error, and if no
  // check is possible.
  [[nodiscard]] const scanner::Plan* plan() const { return check_ ? &check_->plan() : nullptr; }

  // Returns whether the defect is a load error, and `error` has the type that the job's loader
  // raised.
  [[nodiscard]] bool is_load_error(pybind11::handle error) const;

  // Returns a search over `samples`. The samples and this object must outlive the search.
  scanner::Search search_in(const std::vector<pybind11::object>& samples, size_t batch_size);

 private:
  scanner::Result check(const std::vector<pybind11::object>& samples,
                        const scanner::Places& places);

  SampleRequest request_;
  pybind11::object source_;
  pybind11::object collate_;
  std::optional<scanner::BatchCheck> check_;
};

}  // namespace torchrepro::python
