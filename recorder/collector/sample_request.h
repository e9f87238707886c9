#pragma once

#include "formats/sample_messages.h"

namespace torchrepro::collector {

// Asks a failed process, which waits on this socket, to fetch the samples behind a fault again.
// Returns the last whole answer that it gives within its time limit.
std::optional<SampleResponse> ask_about_samples(int socket, const Capture& capture,
                                                const BatchDefect& fault);

void add_findings(Capture& capture, const BatchDefect& fault, SampleResponse answer);

}  // namespace torchrepro::collector
