#include "base/distributions.h"

#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <unordered_set>

namespace torchrepro {
namespace {

namespace fs = std::filesystem;

// Bounds the search, because a script may lie beside millions of data files. No folder of packages
// is this large.
constexpr int kMostFolderEntries = 20'000;

using RelativePaths = std::unordered_set<std::string>;

// Each line of a RECORD is "path,hash,size".
void add_python_files(const fs::path& record, RelativePaths& files) {
  std::error_code unreadable;
  if (!fs::is_regular_file(record, unreadable)) return;
  std::ifstream lines(record);
  for (std::string line; std::getline(lines, line);) {
    if (auto path = line.substr(0, line.find(',')); path.ends_with(".py"))
      files.insert(std::move(path));
  }
}

RelativePaths files_installed_in(const fs::path& folder) {
  RelativePaths files;
  std::error_code error;
  fs::directory_iterator entry(folder, error);
  for (int seen = 0; !error && entry != fs::directory_iterator() && seen < kMostFolderEntries;
       entry.increment(error), ++seen) {
    if (entry->path().extension() == ".dist-info")
      add_python_files(entry->path() / "RECORD", files);
  }
  return files;
}

}  // namespace

bool belongs_to_distribution(std::string_view file) {
  // A shared cache would need a lock, which is unsafe because the job may fork at any moment.
  thread_local std::map<fs::path, RelativePaths> by_folder;
  if (!file.starts_with('/')) return false;
  const fs::path path = fs::path(file).lexically_normal();
  for (fs::path folder = path; folder.has_relative_path();) {
    folder = folder.parent_path();
    const auto [entry, is_new] = by_folder.try_emplace(folder);
    if (is_new) entry->second = files_installed_in(folder);
    if (!entry->second.empty() && entry->second.contains(path.lexically_relative(folder)))
      return true;
  }
  return false;
}

}  // namespace torchrepro
