#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "formats/trace.h"

namespace torchrepro::cli {

// The folder for the results of `minimize`. A file there is replaced or removed only if `minimize`
// wrote it for the same capture and nobody has edited it. To check that, min.repro holds the hashes
// of the original capture and of the other result files. If any other file is in the way, the
// results go into a new folder, and a line on stderr says so.
class ResultFolder {
 public:
  // `asked` is the value of `-o`, or empty. The constructor creates nothing. It throws InputError
  // if the folder is not writable, so that the user learns this before the search.
  ResultFolder(const Capture& source, const std::string& source_path, const std::string& asked);

  // Writes min.repro and these texts, which are keyed by file name. They replace an earlier result.
  void write(Capture shrunk, const std::map<std::string, std::string>& texts);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  [[nodiscard]] bool is_available(const std::filesystem::path& folder) const;
  void move_to_available_folder();

  std::string source_hash_;
  std::filesystem::path path_;
  std::filesystem::path fallback_;  // The name to which "-2", "-3" and so on are added.
};

}  // namespace torchrepro::cli
