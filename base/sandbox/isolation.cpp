#include "base/sandbox/isolation.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <sstream>
#include <vector>

namespace torchrepro::sandbox {
namespace {

// This much shared memory is copied, which is enough for counters, locks and small caches. The rest
// becomes read-only.
constexpr size_t kMostCopiedBytes = 64 << 20;

std::vector<int> open_descriptors() {
  std::vector<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    numbers.push_back(std::stoi(entry.path().filename()));
  return numbers;
}

// Reopens the descriptor's file, so that its position is no longer shared. The position is kept.
bool open_again(int number, int flags) {
  const Descriptor other(::open(fmt::format("/proc/self/fd/{}", number).c_str(), flags));
  if (!other) return false;
  ::lseek(other.get(), ::lseek(number, 0, SEEK_CUR), SEEK_SET);
  checked(::dup2(other.get(), number), "cannot replace a descriptor");
  return true;
}

void replace_descriptor(int number, int placeholder, Isolation& isolation) {
  struct stat status{};
  if (::fstat(number, &status) != 0 || is_memory_device(status)) return;
  const int access = ::fcntl(number, F_GETFL) & O_ACCMODE;
  const bool is_read_file =
      (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) && access != O_WRONLY;
  if (number > STDERR_FILENO && is_read_file && open_again(number, O_RDONLY)) {
    if (access == O_RDWR) isolation.read_only.emplace(status.st_dev, status.st_ino);
    return;
  }
  // The standard descriptors get /dev/null, because programs such as ffmpeg read their stdin
  // although they need nothing from it.
  const Descriptor nothing(::open("/dev/null", O_RDWR));
  checked(::dup2(number <= STDERR_FILENO ? nothing.get() : placeholder, number),
          "cannot replace a descriptor");
}

// Copies through the kernel, so that device registers or a mapping beyond a file's end give an
// error and not a signal.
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

}  // namespace

bool is_memory_device(const struct stat& status) {
  constexpr unsigned kMajorNumber = 1;
  return S_ISCHR(status.st_mode) && major(status.st_rdev) == kMajorNumber;
}

Isolation detach_from_parent(int kept) {
  const Descriptor placeholder = memory_file("torchrepro-placeholder", OnExec::kInherit);
  Isolation isolation{identity_of(placeholder.get())};
  for (const int number : open_descriptors()) {
    if (number != kept && number != placeholder.get())
      replace_descriptor(number, placeholder.get(), isolation);
  }
  unshare_memory();
  return isolation;
}

void reopen_inherited_files() {
  for (const int number : open_descriptors()) {
    struct stat status{};
    const int flags = ::fcntl(number, F_GETFL) & (O_ACCMODE | O_APPEND);
    if (number == STDOUT_FILENO || number == STDERR_FILENO || ::fcntl(number, F_GETFD) != 0 ||
        ::fstat(number, &status) != 0 || !S_ISREG(status.st_mode) || (flags & O_ACCMODE) == 0) {
      continue;
    }
    if (!open_again(number, flags)) ::close(number);
  }
}

}  // namespace torchrepro::sandbox
