#pragma once

#include "replayer/analysis/diagnosis.h"
#include "replayer/analysis/samples/scan_result.h"

namespace torchrepro::cli {

// Starts the command as a ProtectedJob, gives the diagnosis's fault to the process that has the
// fault's loader, and gathers what that process finds, with a progress bar on stderr. It then kills
// the job. Throws InputError if the command cannot be started.
//
// Each process that connects gets the question, and sends lines of JSON. Any process may send:
//   rank      its process id, once it has joined a process group
//   training  an optimizer has taken its first step
//   reader    its process id, if it has the loader. Only the first to send this gets a byte back
// That reader then sends lines with some of these keys:
//   unread    a Loader that is not read
//   doubt     "other data", "unknown pass" or "left out": see ScanResult::Doubt
//   total     how many samples there are, if that is known
//   scanned   how many have been read
//   chunk     a ScannedChunk; `first` is to be added to its indices
//   error     what has stopped the reading
//   complete  the last line
ScanResult scan_job(const std::vector<std::string>& command, const Capture& capture,
                    const Diagnosis& diagnosis);

}  // namespace torchrepro::cli
