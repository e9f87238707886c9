#include "recorder/collector/sources.h"

#include <fstream>

#include "formats/facts.h"

namespace torchrepro::collector {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> lines_of(const fs::path& path, fs::file_time_type started) {
  std::error_code error;
  if (!fs::is_regular_file(path, error) || fs::last_write_time(path, error) > started) return {};
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

}  // namespace

PythonSource read_source(const Capture& capture, const std::string& file,
                         fs::file_time_type started) {
  return PythonSource(lines_of(fs::path(fact(capture, facts::kDirectory)) / file, started));
}

void add_sources(Capture& capture, fs::file_time_type started) {
  const auto standard_library = fact(capture, facts::kStandardLibrary);
  std::map<std::string, PythonSource> files;
  for (auto& frame : capture.frames) {
    frame.installed = is_installed(frame.file, standard_library);
    if (frame.installed || !frame.text.empty()) continue;
    const auto [entry, added] = files.try_emplace(frame.file);
    if (added) entry->second = read_source(capture, frame.file, started);
    frame.text = entry->second.statement_at(frame.line);
  }
}

}  // namespace torchrepro::collector
