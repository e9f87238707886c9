#pragma once

#include "replayer/analysis/verify/findings.h"
#include "replayer/engine/options.h"
#include "replayer/report/json.h"

// What `torchrepro verify` prints.
namespace torchrepro {

// `path` names the capture in the commands that the text suggests.
std::string describe_verification(const Capture& capture, const Verification& found, Mode mode,
                                  const std::string& path);
Json verification_json(const Capture& capture, const Verification& found, Mode mode);

}  // namespace torchrepro
