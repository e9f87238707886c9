#pragma once

#include <string>
#include <utility>
#include <vector>

// The layout of everything that a command prints for people: a headline, and rows in two columns.
// Nothing is escaped here, so text from a capture must have passed through `printable` already.
namespace torchrepro {

struct TextBlock {
  struct Row {
    std::string heading;  // Up to 9 characters. An empty heading continues the row above.
    std::string text;     // It may have several lines, which are all printed in the second column.
  };

  std::string headline;
  std::vector<Row> rows;

  // Adds a row, unless the text is empty.
  void add(const std::string& heading, const std::string& text) {
    if (!text.empty()) rows.push_back({heading, text});
  }

  // Adds one row for each item, all under one heading.
  template <typename Items, typename Describe>
  void add_each(std::string heading, Items&& items, const Describe& describe) {
    for (const auto& item : items) add(std::exchange(heading, ""), describe(item));
  }
};

// Formats rows that have no headline.
std::string to_text(const std::vector<TextBlock::Row>& rows);

std::string to_text(const TextBlock& block);

}  // namespace torchrepro
