#pragma once

#include <string>

#include "replayer/analysis/outcome.h"
#include "replayer/engine/options.h"

// The sentence for each reason why a replay is inconclusive. make_report and `verify` use the same
// sentence in text and in JSON.
namespace torchrepro {

// Example: "'target' of aten::nll_loss_forward was not saved, so it cannot be checked". The result
// may hold text from the capture, and is not escaped.
std::string describe_inconclusive(const Capture& capture, const Inconclusive& outcome, Mode mode);

}  // namespace torchrepro
