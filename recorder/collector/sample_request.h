#pragma once

#include "formats/sample_messages.h"
#include "recorder/collector/memory/process_link.h"

// Asks a failed process about the samples of a bad batch. The CaptureWriter calls these functions
// in the collector's process. formats/sample_messages.h defines the messages.
namespace torchrepro::collector {

// Asks the process to fetch the samples behind the defect again.
// Returns the last complete response that the process gives within its time limit.
std::optional<SampleResponse> request_sample_findings(ProcessLink& link, const Capture& capture,
                                                      const BatchDefect& defect,
                                                      std::chrono::milliseconds shorter_limit);

// Stores the response in the capture.
void add_findings(Capture& capture, const BatchDefect& defect, SampleResponse response);

}  // namespace torchrepro::collector
