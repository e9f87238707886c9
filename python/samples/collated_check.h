#pragma once

#include <pybind11/pybind11.h>

#include "replayer/scanner/batch_check.h"
#include "replayer/scanner/search.h"

namespace torchrepro::python {

// Collates samples with the job's own function, and says whether that batch has the fault of a
// question. It runs with the GIL held.
class CollatedCheck {
 public:
  // `source` is a _sources.Source.
  CollatedCheck(SampleRequest question, pybind11::object source);
  CollatedCheck(const CollatedCheck&) = delete;
  CollatedCheck& operator=(const CollatedCheck&) = delete;
  ~CollatedCheck() = default;

  [[nodiscard]] const SampleRequest& question() const { return question_; }
  [[nodiscard]] const BatchDefect& fault() const { return question_.fault; }
  [[nodiscard]] const Capture& trace() const { return question_.trace; }
  [[nodiscard]] const pybind11::object& source() const { return source_; }

  // False if no batch can be checked without the model.
  [[nodiscard]] bool is_possible() const {
    return check_ || fault().kind == BatchDefect::Kind::kLoadError;
  }

  // Null for a load error.
  [[nodiscard]] const scanner::Plan* plan() const { return check_ ? &check_->plan() : nullptr; }

  // Whether it is of the type that the job's DataLoader raised.
  [[nodiscard]] bool is_load_error(pybind11::handle error) const;

  // The samples must outlive it.
  scanner::Search search_in(const std::vector<pybind11::object>& samples, size_t batch_size);

 private:
  scanner::Result check(const std::vector<pybind11::object>& samples,
                        const scanner::Places& places);

  SampleRequest question_;
  pybind11::object source_;
  pybind11::object collate_;
  std::optional<scanner::BatchCheck> check_;
};

}  // namespace torchrepro::python
