#pragma once

#include <filesystem>
#include <vector>

#include "formats/trace.h"

namespace torchrepro::collector {

// Where the Collector puts captures. By the time a job fails, the folder that the user chose may
// have been removed, or its disk may be full.
class CaptureFolder {
 public:
  explicit CaptureFolder(const std::filesystem::path& folder);

  [[nodiscard]] int64_t free_bytes() const;

  // Writes the capture under a new name, which it returns. If it must, it leaves out large tensors
  // or takes a temporary folder, and adds a warning. Throws std::system_error if all that fails.
  std::filesystem::path publish(const Capture& capture, std::vector<std::string>& warnings) const;

 private:
  std::filesystem::path given_;
  std::filesystem::path absolute_;  // For when the working directory itself has been replaced.
};

// The path, or the closest folder above it that exists.
std::filesystem::path closest_existing(const std::filesystem::path& path);

}  // namespace torchrepro::collector
