#include "backing.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "api.h"
#include "descriptor.h"

namespace simcuda {
namespace {

constexpr uint64_t kPublished = 0x6164'7563'6D69'7321;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

// Written when an allocation is published. It reads as zeros once the allocation is freed.
struct Header {
  uint64_t mark;
  size_t size;
  int gpu;
};

// What remains to be done to free an allocation.
struct Remains {
  char* mapping;
  size_t size;
  int gpu;
  Location location;
};

// For each GPU, the place of the next allocation, which is the end of the file.
std::array<Location, kMostDevices> ends;

auto& still_exported() {
  static auto* const all = new std::vector<Remains>;
  return *all;
}

size_t page_size() { return ::getpagesize(); }

size_t with_header(size_t size) {
  return ((size + page_size() - 1) / page_size() + 1) * page_size();
}

FileId id_of(int descriptor) {
  struct stat status{};
  return ::fstat(descriptor, &status) == 0 ? FileId{status.st_dev, status.st_ino} : FileId{};
}

// The job may have closed the descriptor, and may have used its number again.
bool is_open(const Location& location) {
  return location.descriptor >= 0 && id_of(location.descriptor) == location.file;
}

// Returns this process's id in /proc, which differs from getpid() in some namespaces.
pid_t id_in_proc() {
  std::array<char, 16> text{};
  if (::readlink("/proc/self", text.data(), text.size() - 1) <= 0) return ::getpid();
  return static_cast<pid_t>(std::strtol(text.data(), nullptr, 10));
}

// Opens the file anew, so that the result has its own position and its own locks.
int reopen(const Location& location) {
  const auto path =
      "/proc/" + std::to_string(location.process) + "/fd/" + std::to_string(location.descriptor);
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return -1;
  if (FileId{status.st_dev, status.st_ino} != location.file) return -1;
  return ::open(path.c_str(), O_RDWR | O_CLOEXEC);
}

void close_files() {
  for (const Location& end : ends) {
    if (is_open(end)) ::close(end.descriptor);
  }
}

Location create_file(int gpu) {
  [[maybe_unused]] static const int registered = ::pthread_atfork(nullptr, nullptr, close_files);
  const Descriptor first(::memfd_create("simcuda", MFD_CLOEXEC));
  // The file must not take the number of a standard stream that the job has closed.
  const int descriptor = ::fcntl(first.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  note_memory_file(gpu, id_of(descriptor));
  return {id_of(descriptor), 0, id_in_proc(), descriptor};
}

// Returns a new range of the GPU's file, or an empty location if the process's limits allow none.
Location extend_file(int gpu, size_t length) {
  Location& end = ends[gpu];
  if (!is_open(end)) end = create_file(gpu);
  rlimit limit{};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  const size_t new_size = end.offset + length;
  if (new_size > limit.rlim_cur || ::ftruncate(end.descriptor, new_size) != 0) return {};
  const Location start = end;
  end.offset = new_size;
  return start;
}

// The mapping is shared so that it does not count against RLIMIT_DATA.
char* map(size_t length, int protection, int descriptor, off_t offset) {
  const int flags = descriptor < 0 ? MAP_SHARED | MAP_ANONYMOUS : MAP_SHARED;
  void* memory = ::mmap(nullptr, length, protection, flags, descriptor, offset);
  require(memory != MAP_FAILED, cudaErrorMemoryAllocation);
  ::madvise(memory, length, MADV_DONTFORK);
  return static_cast<char*>(memory);
}

Header read_header(int descriptor, off_t offset, cudaError_t if_absent) {
  Header header{};
  const bool whole = ::pread(descriptor, &header, sizeof header, offset) == sizeof header;
  require(whole && header.mark == kPublished, if_absent);
  return header;
}

// An exported descriptor holds a lock on the allocation's bytes. The kernel drops that lock with
// the last copy of the descriptor and the last mapping of it, in whichever process they are.
struct flock lock_on(const Location& location, size_t size, short type) {
  return {.l_type = type,
          .l_whence = SEEK_SET,
          .l_start = static_cast<off_t>(location.offset + page_size()),
          .l_len = static_cast<off_t>(size)};
}

bool free_unless_exported(const Remains& remains) {
  auto lock = lock_on(remains.location, remains.size, F_WRLCK);
  if (is_open(remains.location) && ::fcntl(remains.location.descriptor, F_OFD_GETLK, &lock) == 0 &&
      lock.l_type != F_UNLCK) {
    return false;
  }
  ::madvise(remains.mapping, with_header(remains.size), MADV_REMOVE);
  ::munmap(remains.mapping, with_header(remains.size));
  refund(remains.gpu, remains.size);
  return true;
}

}  // namespace

char* map_anonymous(size_t size, int protection) { return map(size, protection, -1, 0); }

void reclaim_exported_memory() { std::erase_if(still_exported(), free_unless_exported); }

std::shared_ptr<Backing> Backing::allocate(int gpu, size_t size) {
  reclaim_exported_memory();
  charge(gpu, size);
  try {
    const Location location = extend_file(gpu, with_header(size));
    char* mapping = map(with_header(size), kReadWrite, location.descriptor, location.offset);
    std::shared_ptr<Backing> backing(new Backing(mapping, size, gpu));
    backing->is_owner_ = true;
    backing->location_ = location;
    return backing;
  } catch (const cudaError_t) {
    refund(gpu, size);
    throw;
  }
}

std::shared_ptr<Backing> Backing::open(const Location& location) {
  require(location.process != id_in_proc(), cudaErrorDeviceUninitialized);
  const Descriptor file(reopen(location));
  const Header header = read_header(file.get(), location.offset, cudaErrorInvalidResourceHandle);
  char* mapping = map(with_header(header.size), kReadWrite, file.get(), location.offset);
  return std::shared_ptr<Backing>(new Backing(mapping, header.size, header.gpu));
}

std::shared_ptr<Backing> Backing::import_descriptor(int descriptor) {
  const off_t offset = ::lseek(descriptor, 0, SEEK_CUR);
  const Header header = read_header(descriptor, offset, cudaErrorInvalidValue);
  char* mapping = map(with_header(header.size), kReadWrite, descriptor, offset);
  return std::shared_ptr<Backing>(new Backing(mapping, header.size, header.gpu));
}

Backing::~Backing() {
  if (!is_owner_) {
    ::munmap(mapping_, with_header(size_));
  } else if (const Remains remains{mapping_, size_, gpu_, location_};
             !free_unless_exported(remains)) {
    still_exported().push_back(remains);
  }
}

char* Backing::bytes() const { return mapping_ + page_size(); }

Location Backing::publish() {
  require(is_owner_);
  require(int_from_env("SIMCUDA_NO_IPC", 0) == 0 && is_open(location_), cudaErrorNotSupported);
  const Header header{kPublished, size_, gpu_};
  std::memcpy(mapping_, &header, sizeof header);
  return location_;
}

// The descriptor's position says which allocation of the file it stands for.
int Backing::export_descriptor() {
  Descriptor file(reopen(publish()));
  auto lock = lock_on(location_, size_, F_RDLCK);
  require(::lseek(file.get(), location_.offset, SEEK_SET) >= 0 &&
              ::fcntl(file.get(), F_OFD_SETLK, &lock) == 0,
          cudaErrorOperatingSystem);
  return file.release();
}

}  // namespace simcuda
