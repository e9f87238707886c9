#pragma once

#include <filesystem>
#include <vector>

#include "formats/trace.h"

namespace torchrepro::collector {

// The folder into which the collector writes captures. By the time a job fails, the folder may have
// been removed or its disk may be full, so this class has fallbacks.
class CaptureFolder {
 public:
  explicit CaptureFolder(const std::filesystem::path& folder);

  [[nodiscard]] int64_t free_bytes() const;

  // Writes the capture under an unused name, and returns the path. If necessary, leaves out large
  // tensors or uses a temporary folder, and adds a warning. Throws std::system_error if every
  // attempt fails.
  std::filesystem::path publish(const Capture& capture, std::vector<std::string>& warnings) const;

 private:
  std::filesystem::path given_;
  std::filesystem::path absolute_;  // Used if the working directory has been removed.
};

// Returns the name of a process's capture of this step, without the suffix. It reads only the
// facts.
std::string capture_stem(const Capture& capture, int64_t step);

// Returns the path if it exists, and otherwise its closest ancestor that exists.
std::filesystem::path closest_existing(const std::filesystem::path& path);

}  // namespace torchrepro::collector
