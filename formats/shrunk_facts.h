#pragma once

#include <string_view>

// The keys of Capture::facts that only a min.repro has. `minimize` writes them, and reads them
// again before it replaces an earlier result.
namespace torchrepro::facts {

// A hash that stands for the capture which was shrunk.
constexpr std::string_view kShrunkFrom = "shrunk_from";
// Followed by the name of a file that was written beside min.repro. The value is that file's hash.
constexpr std::string_view kHashOfFile = "hash_of_";

}  // namespace torchrepro::facts
