#pragma once

#include "replayer/analysis/samples/scan_result.h"
#include "replayer/report/json.h"

// What `torchrepro scan` prints. `defect` is the capture's batch defect, or null if it has none.
namespace torchrepro {

std::string describe_scan(const Capture& capture, const BatchDefect* defect,
                          const ScanResult& result);
Json scan_json(const Capture& capture, const BatchDefect* defect, const ScanResult& result);

// Says why the job keeps running, when it trains or takes long before it reaches the DataLoader.
std::string describe_wait(const Capture& capture, const Loader& loader);

// Returns the share of the samples that has been scanned, if their number is known.
std::optional<double> share_scanned(const ScanResult& result);

// Returns the text beside the progress bar, after the scan has run for this many seconds.
std::string describe_scan_progress(const ScanResult& result, double seconds);

}  // namespace torchrepro
