#pragma once

#include "replayer/analysis/verify/case_properties.h"
#include "replayer/analysis/verify/cases.h"

namespace torchrepro::analysis {

// Runs a case of one op once in float64 on `device`, and returns the largest error of any output,
// as a share of the least error that Reference allows. A share of up to 1 therefore proves the
// outputs right, and a larger share proves nothing. The share is infinite if a value is not finite,
// or if an integer differs. Returns nullopt if the device cannot run the case, or if no output is
// comparable.
//
// An elementwise op is run a slice at a time, so it needs little memory at any size. `properties`
// need not cover the inputs' values. Call this in a child process.
std::optional<double> check_quickly(const LiveCase& live, const CaseProperties& properties,
                                    const std::vector<Output>& outputs, c10::Device device);

}  // namespace torchrepro::analysis
