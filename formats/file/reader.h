#pragma once

#include <filesystem>

#include "base/file.h"
#include "formats/file/capture_limits.h"
#include "formats/trace.h"

namespace torchrepro {

// Reads a capture file, which is untrusted input, for the commands and the minimizer. The result
// satisfies the rules in capture.capnp and the limits. Its blobs keep the file open and unpack on
// demand, for one thread at a time. Throws InputError, whose message starts with "cannot read
// <name>: ".
Capture read_capture(Descriptor file, const std::string& name, const Limits& limits = {});

Capture read_capture(const std::filesystem::path& path, const Limits& limits = {});

}  // namespace torchrepro
