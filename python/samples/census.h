#pragma once

#include <functional>

#include "python/samples/collated_check.h"

namespace torchrepro::python {

// Reads the failed loader's data for a few seconds, and counts the samples that have the defect but
// are not `blamed` already. It fills in the census and the fingerprint of `findings`, and calls
// `send` as they change. `batch` is a _refetch.Batch.
//
// examination.cpp calls this in a child of the failed process, with the GIL held.
void take_census(const CollatedCheck& check, const pybind11::object& batch, const Shape& blamed,
                 SampleFindings& findings, const std::function<void()>& send);

}  // namespace torchrepro::python
