#pragma once

#include <string>
#include <string_view>

// Picks out of an error's text what is known to come from Python, PyTorch or NVIDIA's libraries.
// A job can put any words before, inside or after such a text, so each result is an entry of a
// table here, and never a part of the given text that merely stands near one.
namespace torchrepro::minimizer {

// The exception class that the line starts with, if Python or torch defines it. Otherwise empty.
std::string public_exception_type(std::string_view line);

// The error of CUDA or of one of its libraries that the text holds. Empty if it holds none.
std::string public_library_error(std::string_view text);

}  // namespace torchrepro::minimizer
