#pragma once

#include "replayer/analysis/diagnosis.h"
#include "replayer/report/layout.h"

// The findings about a value that was not finite, in words, for explanation.cpp. The diagnosis must
// have an alarm.
namespace torchrepro {

// "the loss is nan in step 4, at train.py:24"
std::string describe_non_finite_event(const Capture& capture, const NonFiniteEvent& alarm);

// The batch if no birth was found, what else is spoiled, and the history of the loss.
void add_non_finite_event(Explanation& explanation, const Capture& capture,
                          const Diagnosis& diagnosis);

}  // namespace torchrepro
