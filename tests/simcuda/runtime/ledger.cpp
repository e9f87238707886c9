#include "ledger.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "api.h"
#include "descriptor.h"

namespace simcuda {
namespace {

constexpr size_t kContextBytes = size_t{300} << 20;

struct Usage {
  size_t bytes = 0;
  bool has_context = false;
  FileId memory_file;
};

// What one process uses of each GPU. In a shared folder, each account is a file.
using Account = std::array<Usage, kMostDevices>;

// Returns the shared folder, or an empty text if the GPUs are not shared.
const std::string& folder() {
  static const auto* const path = [] {
    const char* given = std::getenv("SIMCUDA_SHARED");
    if (given == nullptr || *given == '\0') return new std::string;
    std::error_code ignored;  // FolderLock reports a folder that is missing.
    std::filesystem::create_directories(given, ignored);
    return new std::string(std::filesystem::absolute(given));
  }();
  return *path;
}

void require_of_folder(bool condition) {
  if (condition) return;
  std::perror(("simcuda: cannot use SIMCUDA_SHARED=" + folder()).c_str());
  std::abort();
}

// Keeps other processes from taking memory between this process's count and its charge.
class FolderLock {
 public:
  FolderLock() : folder_(folder().empty() ? -1 : ::open(folder().c_str(), O_RDONLY | O_CLOEXEC)) {
    if (folder().empty()) return;
    while (::flock(folder_.get(), LOCK_EX) != 0) require_of_folder(errno == EINTR);
  }

  // Closing would not unlock if another thread had forked meanwhile.
  ~FolderLock() {
    if (folder_.get() >= 0) ::flock(folder_.get(), LOCK_UN);
  }

 private:
  Descriptor folder_;
};

// The account's file stays locked for as long as it is mapped, which is until the process dies.
Account& own_account() {
  static Account* const account = [] {
    if (folder().empty()) return new Account;
    std::string path = folder() + "/account-XXXXXX";
    const Descriptor file(::mkostemp(path.data(), O_CLOEXEC));
    require_of_folder(file.get() >= 0 && ::flock(file.get(), LOCK_EX) == 0 &&
                      ::ftruncate(file.get(), sizeof(Account)) == 0);
    void* memory =
        ::mmap(nullptr, sizeof(Account), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    require_of_folder(memory != MAP_FAILED);
    ::madvise(memory, sizeof(Account), MADV_DONTFORK);
    return new (memory) Account;
  }();
  return *account;
}

// Returns the size of the locked ranges of a file. Only /proc/locks tells of a file with no name.
size_t locked_bytes(FileId file) {
  if (file == FileId{}) return 0;
  std::array<char, 64> id{};
  std::snprintf(id.data(), id.size(), " %02x:%02x:%lu ", major(file.device), minor(file.device),
                file.inode);
  const std::string_view wanted = id.data();
  std::map<size_t, size_t> ranges;  // Several descriptors may lock the same range.
  std::ifstream locks("/proc/locks");
  for (std::string line; std::getline(locks, line);) {
    const size_t found = line.find(wanted);
    if (found == std::string::npos) continue;
    char* rest = nullptr;
    const size_t first = std::strtoull(&line[found + wanted.size()], &rest, 10);
    ranges[first] = std::strtoull(rest, nullptr, 10) - first + 1;
  }
  size_t sum = 0;
  for (const auto& [first, size] : ranges) sum += size;
  return sum;
}

// Adds up all accounts. The caller holds the folder's lock.
Usage total_usage(int gpu) {
  if (folder().empty()) return own_account()[gpu];
  Usage total;
  for (const auto& entry : std::filesystem::directory_iterator(folder())) {
    if (!entry.path().filename().string().starts_with("account-")) continue;
    const Descriptor file(::open(entry.path().c_str(), O_RDONLY | O_CLOEXEC));
    Usage usage;
    if (::pread(file.get(), &usage, sizeof usage, gpu * sizeof usage) != sizeof usage) continue;
    const bool lives = ::flock(file.get(), LOCK_SH | LOCK_NB) != 0;
    total.bytes += lives ? usage.bytes : locked_bytes(usage.memory_file);
    total.has_context |= lives && usage.has_context;
  }
  return total;
}

size_t room_beside(const Usage& usage) {
  return device_capacity() - std::min(device_capacity(), usage.bytes);
}

}  // namespace

size_t device_capacity() { return int_from_env("SIMCUDA_MEGABYTES", 16384) << 20; }

size_t free_bytes(int gpu) {
  const FolderLock lock;
  return room_beside(total_usage(gpu));
}

void charge(int gpu, size_t size) {
  const FolderLock lock;
  require(size <= room_beside(total_usage(gpu)), cudaErrorMemoryAllocation);
  own_account()[gpu].bytes += size;
}

void charge_context(int gpu) {
  if (folder().empty()) return;
  const FolderLock lock;
  const Usage total = total_usage(gpu);
  require(!total.has_context || int_from_env("SIMCUDA_EXCLUSIVE", 0) == 0,
          cudaErrorDevicesUnavailable);
  require(kContextBytes <= room_beside(total), cudaErrorMemoryAllocation);
  own_account()[gpu].bytes += kContextBytes;
  own_account()[gpu].has_context = true;
}

void refund(int gpu, size_t size) { own_account()[gpu].bytes -= size; }

void refund_context(int gpu) {
  if (folder().empty()) return;
  refund(gpu, kContextBytes);
  own_account()[gpu].has_context = false;
}

void note_memory_file(int gpu, FileId file) { own_account()[gpu].memory_file = file; }

}  // namespace simcuda
