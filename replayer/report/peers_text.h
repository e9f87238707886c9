#pragma once

#include "replayer/analysis/ranks.h"
#include "replayer/report/layout.h"

namespace torchrepro {

// The lines about the other processes of a job: whose failure it is, each rank's last collective,
// and how the others ended. `job` is in the order of put_first_failure_first.
std::vector<Explanation::Line> describe_peers(std::span<const NamedCapture> job,
                                              const PeerFindings& findings);

}  // namespace torchrepro
