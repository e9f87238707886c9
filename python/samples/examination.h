#pragma once

#include "python/samples/collated_check.h"

namespace torchrepro::python {

// Answers the collector's question, in a child of the failed process. It fetches samples of the
// failing batch again, finds those that explain the failure, and describes them. Since it may be
// killed at any moment, it writes a whole answer each time that it knows more.
//
// `batch` is a _refetch.Batch.
void examine_batch(CollatedCheck& check, const pybind11::object& batch, int answer);

// Adds one line to the file of answers.
void send_result(int file, const SampleResponse& answer);

}  // namespace torchrepro::python
