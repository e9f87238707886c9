#pragma once

#include <string>

#include "replayer/analysis/diagnosis.h"

// The words for each piece of advice. make_report stores the sentence in the Report, so that all
// formats give the same advice.
namespace torchrepro {

// Returns the diagnosis's advice with the capture's numbers filled in, or an empty text if there is
// no advice. The result is safe to print.
std::string describe_advice(const Capture& capture, const Diagnosis& diagnosis);

}  // namespace torchrepro
