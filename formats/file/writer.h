#pragma once

#include <filesystem>
#include <functional>

#include "formats/trace.h"

// Writes a capture file, for the collector and the minimizer. The writer reads every blob on the
// calling thread, one chunk at a time, and throws std::system_error if the file cannot be written.
namespace torchrepro {

// Writes a capture to an open file. A snapshot whose blob throws BlobLost is stored as unsaved.
// `on_progress` is called after each chunk, with the number of blob bytes read so far.
void write_capture(const Capture& capture, int descriptor,
                   const std::function<void(int64_t)>& on_progress = {});

// Writes a capture to a file that only its owner can read. The file gets its name once it is whole.
void write_capture(const Capture& capture, const std::filesystem::path& path);

}  // namespace torchrepro
