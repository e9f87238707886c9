#pragma once

#include <optional>
#include <string>

namespace torchrepro {

// torch renames the tensor types in an error on its way to Python: "CUDAFloatType" becomes
// "torch.cuda.FloatTensor". Code that compares an op's error with a traceback applies this to both.
std::string with_python_type_names(const std::string& error);

// Where a text from Python, such as a traceback, last has the first line of an op's error.
std::optional<size_t> find_op_error(const std::string& text, const std::string& error);

// Whether a Python traceback has a frame at this line of this file.
bool traceback_has_line(const std::string& traceback, const std::string& file, int line);

}  // namespace torchrepro
