#pragma once

#include "replayer/report/report.h"
#include "replayer/report/text_block.h"

// Renders a non-finite event as terminal text, for report_text.cpp.
namespace torchrepro {

// "the loss is nan in step 4, at train.py:24"
std::string describe_non_finite_event(const NonFiniteEventReport& event);

// Adds the batch if it may be the cause, the event's lasting effects, and the history of the loss.
void add_non_finite_event(TextBlock& block, const NonFiniteEventReport& event);

}  // namespace torchrepro
