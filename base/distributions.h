#pragma once

#include <string_view>

namespace torchrepro {

// Returns whether an installer put this Python file in its place, which means that a distribution
// in an enclosing folder lists the file in its RECORD. The folder may have any name, as after `pip
// install --target`. An editable install lists none of its sources, so those count as the user's
// code. Any thread may call this function, and each thread caches the folders that it has read.
bool belongs_to_distribution(std::string_view file);

}  // namespace torchrepro
