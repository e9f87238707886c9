#include "base/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

namespace torchrepro {
namespace {

namespace fs = std::filesystem;

// In a container, the mount shows only the lower part of the path, so each folder on it is tried.
int64_t least_limit(const fs::path& mount, fs::path group, const char* file) {
  int64_t least = INT64_MAX;
  for (;; group = group.parent_path()) {
    // A group without a limit holds "max", or a number far beyond any machine's memory.
    if (int64_t limit = 0; std::ifstream(mount / group / file) >> limit && limit > 0)
      least = std::min(least, limit);
    if (group.empty()) return least;
  }
}

}  // namespace

int64_t usable_memory(const fs::path& root) {
  int64_t usable = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  const auto mount = root / "sys/fs/cgroup";
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const auto group = fs::path(path).relative_path();
    if (controllers.empty()) {  // Version 2.
      usable = std::min(usable, least_limit(mount, group, "memory.max"));
    } else if (controllers.find("memory") != std::string::npos) {
      usable = std::min(usable, least_limit(mount / controllers, group, "memory.limit_in_bytes"));
    }
  }
  return usable;
}

}  // namespace torchrepro
