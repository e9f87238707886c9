#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/file.h"

namespace torchrepro::collector {

// A folder of files that appears whole or not at all, and that only its owner can read. Where the
// file system allows it, the files have no names until they are published, so that even SIGKILL
// leaves nothing. Elsewhere they lie in a hidden folder, which the next PendingFolder removes if
// its writer has died. A failed system call throws std::system_error.
class PendingFolder {
 public:
  explicit PendingFolder(std::filesystem::path parent);
  PendingFolder(const PendingFolder&) = delete;
  PendingFolder& operator=(const PendingFolder&) = delete;
  ~PendingFolder();

  // Creates a file, and returns its descriptor, which this object owns.
  int add(const std::string& name);
  void remove(const std::string& name);
  [[nodiscard]] std::vector<std::string> names() const;

  // Writes the files through to the disk, and gives the folder a name that is not in use, by adding
  // "-2", "-3" and so on to the stem if needed. Returns the folder's path.
  std::filesystem::path publish(const std::string& stem, const std::string& suffix);

 private:
  struct File {
    Descriptor descriptor;
    bool has_name = false;
  };

  const std::filesystem::path& hidden_folder();

  std::filesystem::path parent_;
  std::filesystem::path hidden_;  // Empty until it is needed, and again once it is published.
  Descriptor lock_;
  std::map<std::string, File> files_;
};

}  // namespace torchrepro::collector
