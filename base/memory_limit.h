#pragma once

#include <cstdint>
#include <filesystem>

namespace torchrepro {

// The bytes that this process may use: the machine's memory, or the limit of its cgroup or of an
// enclosing one if that is less. Default sizes are shares of it. `root` is where /proc and /sys
// lie.
int64_t usable_memory(const std::filesystem::path& root = "/");

}  // namespace torchrepro
