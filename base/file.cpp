#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>

namespace torchrepro {

namespace fs = std::filesystem;

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

FileIdentity identity_of(int descriptor) {
  struct stat status{};
  return ::fstat(descriptor, &status) == 0 ? FileIdentity(status.st_dev, status.st_ino)
                                           : FileIdentity();
}

GuardedDescriptor::GuardedDescriptor(Descriptor descriptor) {
  constexpr int kLeastNumber = 200;
  Descriptor moved(::fcntl(descriptor.get(), F_DUPFD_CLOEXEC, kLeastNumber));
  descriptor_ = moved ? std::move(moved) : std::move(descriptor);
  identity_ = identity_of(descriptor_.get());
}

int GuardedDescriptor::get() const {
  return identity_of(descriptor_.get()) == identity_ ? descriptor_.get() : -1;
}

int64_t checked(int64_t result, std::string_view action) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), std::string(action));
  return result;
}

Descriptor memory_file(const char* name, OnExec on_exec) {
  Descriptor file(::memfd_create(name, on_exec == OnExec::kClose ? MFD_CLOEXEC : 0));
  checked(file.get(), "cannot create a file in memory");
  return file;
}

Descriptor nameless_file(const std::filesystem::path& folder) {
  std::string name = folder / ".torchrepro-XXXXXX";
  Descriptor file(::mkostemp(name.data(), O_CLOEXEC));
  checked(file.get(), "cannot write into " + folder.string());
  ::unlink(name.c_str());
  return file;
}

void read_fully(int descriptor, int64_t offset, std::span<std::byte> into) {
  while (!into.empty()) {
    const auto count = checked(
        TEMP_FAILURE_RETRY(::pread(descriptor, into.data(), into.size(), offset)), "cannot read");
    if (count == 0) throw std::system_error(EIO, std::generic_category(), "a file is cut short");
    into = into.subspan(count);
    offset += count;
  }
}

void write_fully(int descriptor, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto count = TEMP_FAILURE_RETRY(::write(descriptor, bytes.data(), bytes.size()));
    bytes = bytes.subspan(checked(count, "cannot write"));
  }
}

std::string read_whole(int descriptor) {
  constexpr std::string_view kAction = "cannot read a file";
  std::string text(checked(::lseek(descriptor, 0, SEEK_END), kAction), '\0');
  text.resize(checked(::pread(descriptor, text.data(), text.size(), 0), kAction));
  return text;
}

PendingFile::PendingFile(const fs::path& folder) {
  std::string name = folder / ".torchrepro-partial-XXXXXX";
  descriptor_ = Descriptor(::mkostemp(name.data(), O_CLOEXEC));
  checked(descriptor_.get(), "cannot write in " + folder.string());
  temporary_ = name;
}

PendingFile::~PendingFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void PendingFile::publish(const fs::path& path) {
  checked(::fsync(descriptor()), "cannot write " + path.string());
  checked(::rename(temporary_.c_str(), path.c_str()), "cannot write " + path.string());
  temporary_.clear();
}

fs::path PendingFile::publish_beside(const fs::path& path) {
  checked(::fsync(descriptor()), "cannot write " + path.string());
  fs::path name = path;
  for (int attempt = 2;; ++attempt) {
    if (::renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD, name.c_str(), RENAME_NOREPLACE) == 0) {
      temporary_.clear();
      return name;
    }
    // NFS has no RENAME_NOREPLACE, but its hard links are atomic.
    if (errno != EEXIST && ::link(temporary_.c_str(), name.c_str()) == 0) return name;
    // Some FUSE file systems support neither call. There, an empty file first claims the name.
    if (errno != EEXIST) {
      if (Descriptor(::open(name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600))) {
        publish(name);
        return name;
      }
      if (errno != EEXIST) checked(-1, "cannot write " + name.string());
    }
    name.replace_filename(path.stem().string() + "-" + std::to_string(attempt) +
                          path.extension().string());
  }
}

void write_text_file(const fs::path& path, std::string_view text) {
  PendingFile file(folder_of(path));
  write_fully(file.descriptor(), std::as_bytes(std::span(text)));
  file.publish(path);
}

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

}  // namespace torchrepro
