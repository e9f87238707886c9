#pragma once

#include <functional>

#include "python/samples/collated_check.h"

namespace torchrepro::python {

// Reads the rest of a failed loader's data for a few seconds, in a child of the failed process, and
// counts the samples that have the fault and are not `blamed` already. It fills in the findings'
// census and fingerprint, and calls `send` whenever they are worth sending.
//
// `batch` is a _refetch.Batch.
void take_census(const CollatedCheck& check, const pybind11::object& batch, const Shape& blamed,
                 SampleFindings& findings, const std::function<void()>& send);

}  // namespace torchrepro::python
