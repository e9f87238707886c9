#pragma once

#include "analysis/samples/scan_result.h"

namespace torchrepro::cli {

// Starts the command, gives the fault to the first of its processes that iterates the fault's
// loader, and gathers what that finds, with a progress bar on stderr. It then kills the job, and
// all that the job has started. Throws std::system_error if the command cannot be started.
//
// That process sends lines of JSON, each with some of these keys:
//   total     how many samples there are, if that is known
//   scanned   how many have been read
//   chunk     a ScannedChunk; `first` is to be added to its indices
//   error     what has stopped the reading
//   complete  the last line
ScanResult scan_job(const std::vector<std::string>& command, const Capture& capture,
                    const Fault& fault);

}  // namespace torchrepro::cli
