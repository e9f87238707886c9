#pragma once

#include "formats/trace.h"

// Takes out of a shrunk case what says who ran it and where, before anything is written to share.
namespace torchrepro::minimizer {

// The case without paths, source text, the traceback and the rank. Of the job's own error it keeps
// the type, and only the part of the text that came from PyTorch.
Capture scrubbed(const Capture& capture);

// The text up to its first path or URL, since nothing tells where one with spaces ends. A path of a
// C++ or CUDA source is only cut down to the file's name.
std::string without_paths(std::string_view text);

}  // namespace torchrepro::minimizer
