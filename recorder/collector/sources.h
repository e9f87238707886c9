#pragma once

#include <filesystem>

#include "formats/trace.h"

namespace torchrepro::collector {

// Marks the frames that are in installed packages, and reads the source text of the others. The
// Collector calls it for each capture, in its own process. A file that was edited after the job's
// process started gives no text, since its lines may have moved.
void add_sources(Capture& capture, std::filesystem::file_time_type started);

}  // namespace torchrepro::collector
