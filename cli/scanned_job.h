#pragma once

#include "replayer/analysis/diagnosis.h"
#include "replayer/analysis/samples/scan_result.h"

// The side of `scan` that talks to the job's Python processes. Each process that connects is sent
// the sample request, and responds with lines of JSON. Any process may send these keys:
//   rank      its process id, once it has joined a process group
//   training  an optimizer has taken its first step
//   reader    its process id, if it has the DataLoader. The first process to send this gets one
//             byte back, and becomes the reader
// The reader then sends lines with some of these keys:
//   unread    another Loader of the job, which is not scanned
//   inconclusive
//             why this may not be the data that failed: "other data", "unknown pass" or "left out"
//   total     how many samples there are, if that is known
//   scanned   how many samples have been read
//   chunk     a ScannedChunk. The key `first` must be added to its indices
//   error     the error that stopped the reading
//   complete  the scan has reached the end, and this is the last line
namespace torchrepro::cli {

// Starts the command as a ProtectedJob, collects the samples that have the diagnosis's batch
// defect, and then kills the job. It shows its progress on stderr. Throws InputError if the command
// cannot be started.
ScanResult scan_job(const std::vector<std::string>& command, const Capture& capture,
                    const Diagnosis& diagnosis);

}  // namespace torchrepro::cli
