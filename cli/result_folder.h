#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "formats/trace.h"

namespace torchrepro::cli {

// The folder for the results of `minimize`. The only files that are ever replaced or removed there
// are those that `minimize` wrote for the same capture, and that are unchanged since: min.repro
// holds the hashes of its source and of the files beside it. If any other file is in the way, the
// results go into a new folder, and a line on stderr says so.
class ResultFolder {
 public:
  // `asked` is the folder of `-o`, or empty. Creates nothing, and throws InputError if the folder
  // could not be written, so that no search is made in vain.
  ResultFolder(const Capture& source, const std::string& source_path, const std::string& asked);

  // Writes min.repro and these texts, by their file names, in place of an earlier result.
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
