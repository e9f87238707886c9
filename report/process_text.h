#pragma once

#include "analysis/diagnosis.h"
#include "analysis/ranks.h"

namespace torchrepro {

// What `record` prints for a process that failed: its diagnosis, a line on the job's other ranks,
// and where its capture is. The capture's name must be the path of its file.
std::string describe_failed_process(const NamedCapture& one, const Diagnosis& diagnosis,
                                    const std::vector<NamedCapture>& others, PeerRelation relation);

}  // namespace torchrepro
