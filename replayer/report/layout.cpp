#include "replayer/report/layout.h"

#include <fmt/format.h>

#include <sstream>
#include <utility>

namespace torchrepro {

std::string format_lines(const std::vector<Explanation::Line>& lines) {
  std::string text;
  for (auto [label, content] : lines) {
    std::istringstream parts(content + '\n');
    for (std::string part; std::getline(parts, part);) {
      text += fmt::format("  {:<9} {}", std::exchange(label, ""), part);
      text.erase(text.find_last_not_of(' ') + 1) += '\n';
    }
  }
  return text;
}

std::string to_text(const Explanation& explanation) {
  return "torchrepro: " + explanation.headline + (explanation.lines.empty() ? "\n" : "\n\n") +
         format_lines(explanation.lines);
}

void print(std::FILE* stream, const Explanation& explanation) {
  std::fputs(to_text(explanation).c_str(), stream);
}

}  // namespace torchrepro
