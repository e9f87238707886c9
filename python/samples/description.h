#pragma once

#include <pybind11/pybind11.h>

#include "formats/samples.h"
#include "replayer/scanner/sample_layout.h"

// Describes what a sample holds, for the other files in this folder. Every text is shortened and
// made safe to print. These functions need the GIL.
namespace torchrepro::python {

// Returns the name, type and sizes of each of the sample's fields.
scanner::SampleLayout layout_of(pybind11::handle sample);

// Returns a hash of the sample's largest field, so that fixing a label does not change the hash.
// Returns 0 if no field has more than one element, or if the field's bytes cannot be read.
uint64_t fingerprint_of(pybind11::handle sample);

// Describes a sample for the report. `fetched` is a _sample_source.Fetched.
SampleDescription describe_sample(int64_t index, pybind11::handle fetched);

// Returns the error's type and first line, such as "ValueError: bad header".
std::string describe_error(pybind11::handle error);

// Returns a text such as "sample[0] has length 9; the others have 60 to 82".
std::string describe_differences(const std::vector<scanner::Difference>& differences);

}  // namespace torchrepro::python
