#pragma once

#include <filesystem>

#include "formats/trace.h"

// Writes a capture file, for the collector and the minimizer. It reads every blob on the calling
// thread, and throws std::system_error if the file cannot be written.
namespace torchrepro {

// Streams a capture to an open file. A snapshot whose blob is lost is written as unsaved.
void write_capture(const Capture& capture, int descriptor);

// Writes by rename, readable only by its owner.
void write_capture(const Capture& capture, const std::filesystem::path& path);

}  // namespace torchrepro
