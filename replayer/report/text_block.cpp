#include "replayer/report/text_block.h"

#include <fmt/format.h>

#include <sstream>

namespace torchrepro {

std::string to_text(const std::vector<TextBlock::Row>& rows) {
  std::string text;
  for (auto [heading, content] : rows) {
    std::istringstream lines(content + '\n');
    for (std::string line; std::getline(lines, line);) {
      text += fmt::format("  {:<9} {}", std::exchange(heading, ""), line);
      text.erase(text.find_last_not_of(' ') + 1) += '\n';
    }
  }
  return text;
}

std::string to_text(const TextBlock& block) {
  return "torchrepro: " + block.headline + (block.rows.empty() ? "\n" : "\n\n") +
         to_text(block.rows);
}

}  // namespace torchrepro
