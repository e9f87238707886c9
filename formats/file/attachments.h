#pragma once

#include <filesystem>

#include "formats/file/capture_limits.h"
#include "formats/trace.h"

// Opens captures as people send them: a file of any name, a folder of captures, or an archive of
// either. Every command that takes a capture starts here. Formats are recognised by their content,
// and archives are unpacked into unlinked temporary files.
namespace torchrepro {

struct NamedCapture {
  std::string name;
  Capture capture;
};

struct Attachment {
  std::vector<NamedCapture> captures;  // Holds at least one capture.
  std::vector<std::string> skipped;    // Holds the read error of each unreadable file.
};

// Reads the captures at this path. If captures lie at several depths, only the shallowest are read,
// because `minimize` writes its results in a subfolder. Throws InputError if no capture can be
// read.
Attachment open_attachment(const std::filesystem::path& path, const Limits& limits = {});

}  // namespace torchrepro
