#include "replayer/python_runner/local_folders.h"

#include <regex>

namespace torchrepro::python_runner {

std::string without_local_folders(std::string_view text) {
  constexpr size_t kLongestText = 1000;
  static const std::regex source_file(R"re("[^"]*/([\w.-]+\.(cpp|cc|cu|cuh|h|hpp))")re");
  static const std::regex absolute_path(R"((^|[\s'"`=(\[])/\w)");
  auto line = std::regex_replace(std::string(text.substr(0, kLongestText)), source_file, R"("$1")");
  std::smatch found;
  if (!std::regex_search(line, found, absolute_path)) return line;
  return line.substr(0, found.position() + found.length(1)) + "<path>";
}

}  // namespace torchrepro::python_runner
