#pragma once

#include <cstdio>
#include <string>
#include <vector>

// The shape of what commands print for people: a headline, and labelled lines in two columns.
// The texts must be safe to print already.
namespace torchrepro {

struct Explanation {
  struct Line {
    std::string label;
    std::string text;  // Its further lines are printed in the same column.
  };

  std::string headline;
  std::vector<Line> lines;

  // Adds nothing for an empty text.
  void add(const std::string& label, const std::string& text) {
    if (!text.empty()) lines.push_back({label, text});
  }
};

std::string format_lines(const std::vector<Explanation::Line>& lines);

std::string to_text(const Explanation& explanation);

void print(std::FILE* stream, const Explanation& explanation);

}  // namespace torchrepro
