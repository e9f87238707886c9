#pragma once

#include <cstdint>
#include <filesystem>

// Finds out how much host memory is available, so that the default sizes of the journal and of a
// replay can be fractions of it. Any process and thread may call these functions.
namespace torchrepro {

// Returns how many bytes this process may use: the least of the machine's memory and the limits of
// the process's cgroup and its ancestors. `root` is the folder that holds /proc and /sys.
int64_t usable_memory(const std::filesystem::path& root = "/");

// Returns this process's share of the usable memory, which is divided among the ranks on this
// machine. The launcher's environment variables give the number of ranks. Some launchers set no
// such variable, so `processes_seen` gives the number that `torchrepro record` has counted. The
// larger number is used.
int64_t memory_share(int64_t processes_seen = 1);

}  // namespace torchrepro
