#pragma once

#include "replayer/analysis/verdict.h"
#include "replayer/report/json.h"

// What `torchrepro compare` prints: one Report for each mode, and the verdict.
namespace torchrepro {

std::string describe_comparison(const Capture& capture, const Modes& modes, Verdict verdict);
Json comparison_json(const Capture& capture, const Modes& modes, Verdict verdict);

}  // namespace torchrepro
