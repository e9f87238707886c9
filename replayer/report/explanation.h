#pragma once

#include "replayer/analysis/diagnosis.h"
#include "replayer/report/layout.h"

// A diagnosis as the user reads it. Commands call these, and print the result. They run no op and
// decide nothing. Text from the capture is made safe to print.
namespace torchrepro {

// For a replay that the user asked for.
Explanation explain_replay(const Capture& capture, const Diagnosis& diagnosis);

// Whether the job ended on an error that no op raised, such as a typo, and no saved operand is bad.
// explain_job then gives only a headline.
bool has_nothing_to_explain(const Diagnosis& diagnosis);

// For a job that has just ended: without a failure, it says what is known and claims no cause.
Explanation explain_job(const Capture& capture, const Diagnosis& diagnosis);

}  // namespace torchrepro
