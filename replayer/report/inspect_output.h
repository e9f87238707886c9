#pragma once

#include "replayer/analysis/outcome.h"
#include "replayer/report/json.h"

// What `torchrepro inspect` prints. `certainties` has one entry for each op, which says how well a
// CPU replay knows the op's inputs.
namespace torchrepro {

std::string describe_capture(const Capture& capture, const std::vector<Certainty>& certainties,
                             const std::string& path);
Json capture_json(const Capture& capture, const std::vector<Certainty>& certainties);

}  // namespace torchrepro
