#pragma once

#include <string_view>

namespace torchrepro {

// Whether an installer put this Python file in its place: a distribution in one of the enclosing
// folders lists the file in its RECORD. That holds in a folder of any name, as after
// `pip install --target`. An editable install lists none of its sources, so they stay the user's.
// Each thread reads a folder once.
bool belongs_to_distribution(std::string_view file);

}  // namespace torchrepro
