#pragma once

#include <string>
#include <string_view>

// An error that torch raises may name the folders in which torch was built or keeps its cache.
// Those differ between runs and may be private, so they are removed before an error is compared or
// shared.
namespace torchrepro::python_runner {

// Reduces the quoted path of a C++ or CUDA source to its file name. Any other absolute path becomes
// "<path>", and the text after it is dropped.
std::string without_local_folders(std::string_view text);

}  // namespace torchrepro::python_runner
