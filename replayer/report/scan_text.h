#pragma once

#include "replayer/analysis/samples/scan_result.h"
#include "replayer/report/json.h"

// What `torchrepro scan` prints. The fault is the capture's, and null if it has none.
namespace torchrepro {

std::string describe_scan(const Capture& capture, const BatchDefect* fault,
                          const ScanResult& result);
Json scan_json(const Capture& capture, const BatchDefect* fault, const ScanResult& result);

// For a job that trains, or takes long, before it reaches the loader.
std::string describe_wait(const Capture& capture, const Loader& loader);

// One line, with a bar if the number of samples is known.
std::string describe_progress(const ScanResult& result, double seconds);

}  // namespace torchrepro
