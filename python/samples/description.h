#pragma once

#include <pybind11/pybind11.h>

#include "formats/samples.h"
#include "replayer/scanner/sample_layout.h"

// Says what a sample holds, with the GIL held. Every text is cut short and made safe to print.
namespace torchrepro::python {

scanner::SampleLayout layout_of(pybind11::handle sample);

// A hash of the sample's largest field, which stays the same when a label is mended. It is 0 if no
// field is more than one number, or if the field's bytes cannot be read.
uint64_t fingerprint_of(pybind11::handle sample);

// `fetched` is a _sources.Fetched.
SampleDescription describe_sample(int64_t index, pybind11::handle fetched);

// "ValueError: bad header"
std::string describe_error(pybind11::handle error);

// "sample[0] has length 9; the others have 60 to 82"
std::string describe_differences(const std::vector<scanner::Difference>& differences);

}  // namespace torchrepro::python
