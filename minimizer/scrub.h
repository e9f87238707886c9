#pragma once

#include "formats/trace.h"

namespace torchrepro::minimizer {

// The case without what says who ran it and where: paths, source text, the traceback, the rank.
Capture scrubbed(const Capture& capture);

// The text with each absolute path cut down to its last part.
std::string without_paths(std::string_view text);

}  // namespace torchrepro::minimizer
