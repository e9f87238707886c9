#pragma once

#include <filesystem>

#include "formats/trace.h"

namespace torchrepro::harvest {

// Tells the user's frames from those of installed packages, and adds the text of the user's lines.
// A file that was edited after the process started gives no text, since its lines may have moved.
void add_sources(Capture& capture, std::filesystem::file_time_type started);

}  // namespace torchrepro::harvest
