#pragma once

#include <string>
#include <vector>

// Finds statements in Python source text. It follows brackets, strings, comments and backslashes,
// and accepts any text. The harvester calls it for source files, and the Python extension for
// notebook cells.
namespace torchrepro {

// The statement that includes this line, counted from 1, without its indentation. For `if`, `for`
// and the like it is the header. Of a very long one, the lines around this one. Empty if there is
// no such line.
std::string statement_at(const std::vector<std::string>& lines, int line);

}  // namespace torchrepro
