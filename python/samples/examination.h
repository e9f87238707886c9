#pragma once

#include "python/samples/collated_check.h"

namespace torchrepro::python {

// Serves the collector's sample request. It fetches the samples of the failing batch again, finds
// those that explain the failure, and describes them. `batch` is a _refetch.Batch.
//
// _refetch.py calls this in a child of the failed process, with the GIL held. The child may be
// killed at any moment, so it writes a complete response each time that it has learned more.
void examine_batch(CollatedCheck& check, const pybind11::object& batch, int response_file);

// Appends the response to the file as one line of JSON.
void send_response(int file, const SampleResponse& response);

}  // namespace torchrepro::python
