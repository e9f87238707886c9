#pragma once

#include <filesystem>

#include "formats/trace.h"

namespace torchrepro::collector {

// Marks the frames that are in installed packages, and reads the source text of the other frames. A
// file that was edited after the job's process started gives no text, since its lines may have
// moved. The CaptureWriter calls this function for each capture, in the collector's process.
void add_sources(Capture& capture, std::filesystem::file_time_type started);

}  // namespace torchrepro::collector
