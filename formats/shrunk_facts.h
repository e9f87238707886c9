#pragma once

#include <string_view>

// The keys of Capture::facts that only a min.repro has. `minimize` writes them, and reads them
// again before it replaces an earlier result.
namespace torchrepro::facts {

// A hash that identifies the capture that was minimized.
constexpr std::string_view kShrunkFrom = "shrunk_from";
// This prefix is followed by the name of a file that was written beside min.repro. The value is the
// hash of that file.
constexpr std::string_view kHashOfFile = "hash_of_";

}  // namespace torchrepro::facts
