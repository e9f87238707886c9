#pragma once

#include <string>
#include <vector>

// Finds statements in Python source text. It follows brackets, strings, comments and backslashes,
// and accepts any text.
namespace torchrepro {

// The statement that includes this line, counted from 1, without its indentation. For `if`, `for`
// and the like it is the header. Of a very long one, the lines around this one. Empty if there is
// no such line.
std::string statement_at(const std::vector<std::string>& lines, int line);

}  // namespace torchrepro
