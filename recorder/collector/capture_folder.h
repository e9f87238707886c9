#pragma once

#include <filesystem>
#include <vector>

#include "formats/trace.h"
#include "recorder/collector/byte_listener.h"

namespace torchrepro::collector {

// The folder into which the collector writes captures. By the time a job fails, the folder may have
// been removed or its disk may be full, so this class has fallbacks.
class CaptureFolder {
 public:
  CaptureFolder(const std::filesystem::path& folder, ByteListener& progress);

  [[nodiscard]] int64_t free_bytes() const;

  // Writes the capture under an unused name, and returns the path. If necessary, leaves out large
  // tensors or uses a temporary folder, and adds a warning. Throws std::system_error if every
  // attempt fails.
  std::filesystem::path publish(const Capture& capture, std::vector<std::string>& warnings) const;

 private:
  [[nodiscard]] std::filesystem::path write_into(const std::filesystem::path& folder,
                                                 const Capture& capture) const;
  std::filesystem::path write_what_fits(const std::filesystem::path& folder, const Capture& capture,
                                        std::vector<std::string>& warnings) const;
  std::optional<std::filesystem::path> write_to_temporary_folder(
      const Capture& capture, std::vector<std::string>& warnings) const;

  ByteListener& progress_;
  std::filesystem::path given_;
  std::filesystem::path absolute_;  // Used if the working directory has been removed.
};

// Returns the name of a process's capture of this step, without the suffix. It reads only the
// facts.
std::string capture_stem(const Capture& capture, int64_t step);

// Returns the free space of the file system that holds the path, or that would hold it.
int64_t free_bytes_at(const std::filesystem::path& path);

// Returns the path if it exists, and otherwise its closest ancestor that exists.
std::filesystem::path closest_existing(const std::filesystem::path& path);

}  // namespace torchrepro::collector
