#pragma once

#include "replayer/analysis/verify/findings.h"
#include "replayer/report/json.h"
#include "replayer/report/layout.h"

// What `verify` prints. `path` names the capture in the commands that it suggests.
namespace torchrepro {

Explanation explain_verification(const Capture& capture, const Verification& found, Mode mode,
                                 const std::string& path);

Json verification_json(const Capture& capture, const Verification& found, Mode mode);

}  // namespace torchrepro
