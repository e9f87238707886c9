#pragma once

#include <filesystem>

#include "formats/trace.h"

namespace torchrepro {

// Streams a capture to an open file. A snapshot whose blob is lost is written as unsaved.
void write_capture(const Capture& capture, int descriptor);

// Writes by rename, readable only by its owner.
void write_capture(const Capture& capture, const std::filesystem::path& path);

}  // namespace torchrepro
