#pragma once

#include <filesystem>

#include "base/file.h"
#include "formats/file/capture_limits.h"
#include "formats/trace.h"

namespace torchrepro {

// Reads a capture file, which is untrusted input. The commands and the minimizer call this
// function, and so does a job's process that receives a sample request. The result satisfies the
// limits and the rules in capture.capnp. Its blobs keep the file open, unpack on demand, and are
// not thread-safe. Throws InputError with a message that starts with "cannot read <name>: ".
Capture read_capture(Descriptor file, const std::string& name, const Limits& limits = {});

Capture read_capture(const std::filesystem::path& path, const Limits& limits = {});

}  // namespace torchrepro
