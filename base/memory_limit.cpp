#include "base/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include "base/text.h"

namespace torchrepro {
namespace {

namespace fs = std::filesystem;

// In a container, the mount shows only a part of the cgroup's path, so each ancestor is tried.
int64_t least_limit(const fs::path& mount, fs::path group, const char* file) {
  int64_t least = INT64_MAX;
  for (;; group = group.parent_path()) {
    // A group without a limit holds "max", or a number far beyond any machine's memory.
    if (int64_t limit = 0; std::ifstream(mount / group / file) >> limit && limit > 0)
      least = std::min(least, limit);
    if (group.empty()) return least;
  }
}

// Each of these variables holds the number of ranks on one machine.
constexpr const char* kLocalRankCounts[] = {
    "LOCAL_WORLD_SIZE",            // torchrun and Accelerate
    "LOCAL_SIZE",                  // DeepSpeed
    "HOROVOD_LOCAL_SIZE",          // horovodrun
    "OMPI_COMM_WORLD_LOCAL_SIZE",  // Open MPI
    "MPI_LOCALNRANKS",             // MPICH and Intel MPI
    "MV2_COMM_WORLD_LOCAL_SIZE",   // MVAPICH
    "PMI_LOCAL_SIZE",              // Cray MPICH
    "SLURM_STEP_TASKS_PER_NODE",   // srun
    "SLURM_NTASKS_PER_NODE",       // srun and sbatch
};

// SLURM lists the counts of all nodes, as in "8(x2),4". The largest count is safe on every node.
int64_t largest_count_in(const char* variable) {
  const char* text = std::getenv(variable);
  std::istringstream counts(text != nullptr ? text : "");
  int64_t largest = 1;
  for (std::string count; std::getline(counts, count, ',');)
    largest = std::max(largest, parse_integer(count.substr(0, count.find('('))).value_or(1));
  return largest;
}

}  // namespace

int64_t memory_share(int64_t processes_seen) {
  int64_t sharers = processes_seen;
  for (const char* variable : kLocalRankCounts)
    sharers = std::max(sharers, largest_count_in(variable));
  return usable_memory() / sharers;
}

int64_t usable_memory(const fs::path& root) {
  int64_t usable = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  const auto mount = root / "sys/fs/cgroup";
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const auto group = fs::path(path).relative_path();
    if (controllers.empty()) {  // cgroup version 2 names no controllers.
      usable = std::min(usable, least_limit(mount, group, "memory.max"));
    } else if (controllers.find("memory") != std::string::npos) {
      usable = std::min(usable, least_limit(mount / controllers, group, "memory.limit_in_bytes"));
    }
  }
  return usable;
}

}  // namespace torchrepro
