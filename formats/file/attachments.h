#pragma once

#include <filesystem>

#include "formats/file/capture_limits.h"
#include "formats/trace.h"

// Opens captures as people send them: a file of any name, a folder that holds some, or an archive
// of either. Every command that takes a capture starts here. It recognises formats by content, and
// unpacks into unlinked temporary files.
namespace torchrepro {

struct NamedCapture {
  std::string name;
  Capture capture;
};

struct Attachment {
  std::vector<NamedCapture> captures;  // At least one.
  std::vector<std::string> skipped;    // For each file that could not be read, why.
};

// Of captures at several depths, it takes those nearest the top: `minimize` writes its own below.
// Throws InputError if there is none that can be read.
Attachment open_attachment(const std::filesystem::path& path, const Limits& limits = {});

}  // namespace torchrepro
