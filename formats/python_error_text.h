#pragma once

#include <optional>
#include <string>

// Matches an op's C++ error against the text that Python printed. The recorder and the collector
// use these functions to find the op whose error ended a job. Reports and the minimizer use them to
// compare messages. Any thread may call them.
namespace torchrepro {

// Renames tensor types as torch does when it passes an error to Python: "CUDAFloatType" becomes
// "torch.cuda.FloatTensor". Apply this function to both texts before comparing them.
std::string with_python_type_names(const std::string& error);

// Searches a text from Python, such as a traceback, for the first line of an op's error. Returns
// the position of the last match.
std::optional<size_t> find_op_error(const std::string& text, const std::string& error);

// Returns whether a Python traceback has a frame at this line of this file.
bool traceback_has_line(const std::string& traceback, const std::string& file, int line);

}  // namespace torchrepro
