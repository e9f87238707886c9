#include "python/samples/collated_check.h"

#include <torch/csrc/autograd/python_variable.h>

#include "formats/facts.h"
#include "python/native/leaves.h"
#include "python/samples/description.h"

namespace torchrepro::python {
namespace {

namespace py = pybind11;
using scanner::Result;

// Copies a dict or a list, because collate functions often remove the labels from their samples.
py::object shallow_copy(const py::object& sample) {
  if (PyDict_CheckExact(sample.ptr()))
    return py::reinterpret_steal<py::object>(PyDict_Copy(sample.ptr()));
  if (PyList_CheckExact(sample.ptr()))
    return py::reinterpret_steal<py::object>(PySequence_List(sample.ptr()));
  return sample;
}

}  // namespace

CollatedCheck::CollatedCheck(SampleRequest request, py::object source)
    : request_(std::move(request)), source_(std::move(source)), collate_(source_.attr("collate")) {
  if (auto plan = scanner::make_plan(trace(), defect())) check_.emplace(request_, std::move(*plan));
}

bool CollatedCheck::is_load_error(py::handle error) const {
  return defect().kind == BatchDefect::Kind::kLoadError &&
         describe_error(error).starts_with(fact(trace(), facts::kLoadError) + ":");
}

scanner::Search CollatedCheck::search_in(const std::vector<py::object>& samples,
                                         size_t batch_size) {
  return {[this, &samples](const scanner::Places& places) { return check(samples, places); },
          {.batch_size = batch_size,
           .needs_all_rows = check_ && check_->plan().needs_all_rows,
           .needs_other_sample = defect().kind == BatchDefect::Kind::kLoadError && batch_size > 1}};
}

Result CollatedCheck::check(const std::vector<py::object>& samples, const scanner::Places& places) {
  py::list chosen(places.size());
  for (size_t i = 0; i < places.size(); ++i) chosen[i] = shallow_copy(samples[places[i]]);
  py::object batch;
  try {
    batch = collate_(chosen);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return {is_load_error(error.value()) ? Result::Kind::kFails : Result::Kind::kUnchecked,
            "collating raised " + describe_error(error.value())};
  }
  const bool checks_length = defect().kind == BatchDefect::Kind::kTooLong;
  if (!check_ && !checks_length) return {};
  scanner::Fields fields;
  for (const auto& [tensor, name] : tensors_in(batch, "batch"))
    fields.emplace(name, THPVariable_Unpack(tensor.ptr()));
  if (check_) return check_->check(fields);
  const auto field = fields.find(defect().field);
  if (field == fields.end())
    return {Result::Kind::kUnchecked, "the batch has no " + defect().field};
  const bool is_too_long = field->second.numel() >= defect().row_elements * std::ssize(places);
  return {is_too_long ? Result::Kind::kFails : Result::Kind::kPasses};
}

}  // namespace torchrepro::python
