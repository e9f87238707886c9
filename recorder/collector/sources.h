#pragma once

#include <filesystem>

#include "base/python_source.h"
#include "formats/trace.h"

namespace torchrepro::collector {

// Marks the frames that are in installed packages, and reads the source text of the other frames. A
// file that was edited after the job's process started gives no text, since its lines may have
// moved. The CaptureWriter calls this function for each capture, in the collector's process.
void add_sources(Capture& capture, std::filesystem::file_time_type started);

// Reads one of the job's files. The source is empty if the file was edited after `started`.
PythonSource read_source(const Capture& capture, const std::string& file,
                         std::filesystem::file_time_type started);

}  // namespace torchrepro::collector
