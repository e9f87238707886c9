#pragma once

#include <filesystem>

#include "formats/capture_limits.h"
#include "formats/trace.h"

namespace torchrepro {

struct NamedCapture {
  std::string name;
  Capture capture;
};

// The captures at a path, as people send them: a file of any name, a gzip or zip of some, or a
// folder that holds some. It goes by content, and unpacks into files that have no name.
// There is at least one. Throws InputError.
std::vector<NamedCapture> open_attachment(const std::filesystem::path& path,
                                          const Limits& limits = {});

}  // namespace torchrepro
