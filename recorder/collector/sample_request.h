#pragma once

#include "formats/sample_question.h"

namespace torchrepro::collector {

// Asks a failed process, which waits on this socket, to fetch the samples behind a fault again.
// Returns the last whole answer that it gives within its time limit.
std::optional<SampleAnswer> ask_about_samples(int socket, const Capture& capture,
                                              const Fault& fault);

void add_findings(Capture& capture, const Fault& fault, SampleAnswer answer);

}  // namespace torchrepro::collector
