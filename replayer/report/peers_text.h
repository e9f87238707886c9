#pragma once

#include "replayer/analysis/ranks.h"
#include "replayer/report/text_block.h"

// Renders how the processes of one job relate, as terminal text. `record` prints it, and so does
// any command that is given several captures. In `job`, the first failure comes first: see
// put_first_failure_first.
namespace torchrepro {

// Returns rows on which process caused the failure, each rank's last collective, and how the other
// processes ended.
std::vector<TextBlock::Row> describe_peers(std::span<const NamedCapture> job,
                                           const PeerFindings& findings);

// Says which of several captures a command has chosen, and why if their collectives show it.
std::string describe_chosen_capture(size_t captures, std::span<const NamedCapture> job,
                                    const PeerFindings& findings);

}  // namespace torchrepro
