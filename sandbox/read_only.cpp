#include "sandbox/read_only.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <sstream>
#include <vector>

#include "base/file.h"
#include "sandbox/filter.h"

namespace torchrepro::sandbox {
namespace {

// Enough for counters, locks and small caches. Larger shared memory can only be read.
constexpr size_t kMostCopiedBytes = 64 << 20;

// A file is opened again, for reading at the same position. Anything else reads as empty.
void replace_descriptor(int number) {
  struct stat status{};
  if (::fstat(number, &status) != 0) return;
  const bool is_file = (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) &&
                       (::fcntl(number, F_GETFL) & O_ACCMODE) != O_WRONLY;
  Descriptor other;
  if (is_file)
    other = Descriptor(::open(fmt::format("/proc/self/fd/{}", number).c_str(), O_RDONLY));
  if (other) {
    ::lseek(other.get(), ::lseek(number, 0, SEEK_CUR), SEEK_SET);
  } else {
    other = Descriptor(::open("/dev/null", O_RDWR));
  }
  checked(::dup2(other.get(), number), "cannot replace a descriptor");
}

void replace_descriptors(int kept) {
  std::vector<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    numbers.push_back(std::stoi(entry.path().filename()));
  for (const int number : numbers) {
    if (number != kept) replace_descriptor(number);
  }
}

// The kernel reads the memory, so that a device's registers or a file's missing end give an error.
bool replace_with_copy(void* start, size_t size) {
  void* copy = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return false;
  const iovec into{copy, size};
  const iovec from{start, size};
  if (std::cmp_equal(::process_vm_readv(::getpid(), &into, 1, &from, 1, 0), size) &&
      ::mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED) {
    return true;
  }
  ::munmap(copy, size);
  return false;
}

void unshare_memory() {
  std::multimap<size_t, void*> by_size;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::istringstream words(line);
    void* start = nullptr;
    void* end = nullptr;
    char dash = 0;
    std::string rights;
    if (words >> start >> dash >> end >> rights && rights.starts_with("rw") &&
        rights.ends_with('s'))
      by_size.emplace(static_cast<char*>(end) - static_cast<char*>(start), start);
  }
  size_t left = kMostCopiedBytes;
  for (const auto& [size, start] : by_size) {
    if (size <= left && replace_with_copy(start, size)) {
      left -= size;
    } else {
      checked(::mprotect(start, size, PROT_READ), "cannot protect shared memory");
    }
  }
}

void forbid_changes(bool may_connect) {
  constexpr uint32_t kReadOnly = SCMP_ACT_ERRNO(EROFS);
  Filter filter(SCMP_ACT_ALLOW);
  for (const uint64_t flag : {O_WRONLY, O_RDWR, O_CREAT, O_TRUNC}) {
    filter.add(kReadOnly, "open", masked(1, flag, flag));
    filter.add(kReadOnly, "openat", masked(2, flag, flag));
  }
  filter.add(kReadOnly,
             "creat truncate unlink unlinkat rename renameat renameat2 mkdir mkdirat rmdir link "
             "linkat symlink symlinkat mknod mknodat chmod fchmod fchmodat utimensat");
  filter.add(SCMP_ACT_ERRNO(ENOSYS), "openat2");
  if (!may_connect) filter.add(SCMP_ACT_ERRNO(EPERM), "connect");
  filter.load();
}

}  // namespace

void become_read_only(int kept, bool may_connect) {
  replace_descriptors(kept);
  unshare_memory();
  forbid_changes(may_connect);
}

}  // namespace torchrepro::sandbox
