#pragma once

#include <string>
#include <string_view>

// Finds the parts of an error's text that come from Python, PyTorch or NVIDIA's libraries, for
// shareable_case.cpp. A job can put private text before, inside or after such a part. So each
// result is an entry of a constant table, and is never copied from the given text.
namespace torchrepro::minimizer {

// Returns the exception class that the line starts with, if Python or torch defines that class.
// Otherwise returns "".
std::string public_exception_type(std::string_view line);

// Returns the longest known error of CUDA or its libraries that the text contains, or "".
std::string public_library_error(std::string_view text);

}  // namespace torchrepro::minimizer
