#pragma once

#include <cstdint>
#include <filesystem>

namespace torchrepro {

// The bytes that this process may use: the machine's memory, or the limit of its cgroup or of an
// enclosing one if that is less. Default sizes are shares of it. `root` is where /proc and /sys
// lie.
int64_t usable_memory(const std::filesystem::path& root = "/");

// The part of the usable memory that belongs to this process. The memory is divided among the ranks
// that the launcher's variables place on this machine. Some launchers set no such variable, so
// `processes_seen` is the count of `torchrepro record`, and the larger count is used.
int64_t memory_share(int64_t processes_seen = 1);

}  // namespace torchrepro
